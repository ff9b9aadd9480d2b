"""Trains a dense, a convolutional and a recurrent model with deepy 0.2.1's own trainer. Run it by `make deepy`."""

from deepy import LSTM, BasicDataset, Convolution, Dense, MiniBatches, MomentumTrainer, NeuralClassifier, Softmax
from problems import check, classes

ON_THEANO = {"dense": (1.19796, 0.100082), "convolutional": (1.38998, 0.00607143), "recurrent": (1.11749, 0.679611)}


class FiveEpochs:
    done = 0

    def invoke(self):
        self.done += 1
        return self.done == 5


def dense():
    return NeuralClassifier(12).stack(Dense(16, "relu")), (12,)


def convolutional():
    model = NeuralClassifier(64).stack(Convolution((4, 1, 3, 3), reshape_input=True, flatten_output=True))
    model.layers[-1].output_dim = 36
    return model, (64,)


def recurrent():
    return NeuralClassifier(4, input_tensor=3).stack(LSTM(8, output_type="one")), (6, 4)


def train(describe):
    model, shape = describe()
    model.stack(Dense(3), Softmax())
    x, labels = classes(*shape)
    examples = [(x[row], labels[row]) for row in range(len(x))]
    trainer = MomentumTrainer(model, {"learning_rate": 0.03})
    before = trainer.valid_step([(x, labels)])[0][1]
    trainer.run(
        MiniBatches(BasicDataset(examples[:160], examples[160:180], examples[180:]), 20), controllers=[FiveEpochs()]
    )
    return before, trainer.valid_step([(x, labels)])[0][1]


check(train, [dense, convolutional, recurrent], ON_THEANO)
