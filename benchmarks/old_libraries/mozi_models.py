"""Trains a dense, a convolutional and a recurrent model with Mozi 2.0.3's own trainer. Run it by `make mozi`."""

import logging

import numpy as np
import theano.tensor as T
from mozi.cost import entropy, error
from mozi.datasets.dataset import SingleBlock
from mozi.layers.activation import RELU, Softmax
from mozi.layers.convolution import Convolution2D, Pooling2D
from mozi.layers.linear import Linear
from mozi.layers.misc import Flatten
from mozi.layers.recurrent import LSTM
from mozi.learning_method import SGD
from mozi.model import Sequential
from mozi.train_object import TrainObject
from mozi.weight_init import GaussianWeight
from problems import check, classes

ON_THEANO = {"dense": (0.633223, 0.174504), "convolutional": (0.644993, 0.0252667), "recurrent": (0.635754, 0.557855)}


def dense():
    return T.matrix(), (12,), [Linear(12, 16), RELU(), Linear(16, 3)]


def convolutional():
    return T.tensor4(), (1, 8, 8), [Convolution2D(1, 4), RELU(), Pooling2D(), Flatten(), Linear(36, 3)]


def recurrent():
    return T.tensor3(), (6, 4), [LSTM(4, 8, return_sequences=False, weight_init=GaussianWeight(std=0.5)), Linear(8, 3)]


def train(describe):
    variable, shape, layers = describe()
    model = Sequential(variable, T.matrix())
    for layer in layers:
        model.add(layer)
    model.add(Softmax())
    x, labels = classes(*shape)
    y = np.eye(3)[labels]
    data = SingleBlock(X=x, y=y, train_valid_test_ratio=[4, 1, 0], batch_size=20)
    stop = {"max_epoch": 4, "epoch_look_back": None, "percent_decrease": None}
    trainer = TrainObject(model, data, entropy, error, SGD(learning_rate=0.2, momentum=0.5), stop)
    trainer.setup()
    before = trainer.testing(x, y)[1]
    trainer.run()
    return before, trainer.testing(x, y)[1]


logging.disable(logging.INFO)
check(train, [dense, convolutional, recurrent], ON_THEANO)
