"""Write the files of this folder, and the outputs that PyTorch and Keras compute from them. It needs both."""

import os
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
import safetensors.torch
import torch
from keras import layers as K
from torch import nn

HERE = Path(__file__).parent
rng = np.random.default_rng(0)
TOKENS, IMAGES = rng.integers(7, size=(2, 5)), rng.normal(size=(2, 4, 3, 2)).astype("float32")


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.lstm = nn.LSTM(4, 2, num_layers=2, bidirectional=True, batch_first=True)
        self.attention, self.norm = nn.MultiheadAttention(4, 2, batch_first=True), nn.LayerNorm(4)
        self.gru, self.rnn = nn.GRU(4, 4, batch_first=True), nn.RNN(4, 4, bias=False, batch_first=True)
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 2, groups=2),
            nn.BatchNorm2d(4),
            nn.PReLU(4),
            nn.ConvTranspose2d(4, 4, 2, groups=2),
            nn.Flatten(),
            nn.Linear(48, 4),
        )
        self.gain = nn.Parameter(torch.ones(4))

    def forward(self, tokens, images):
        h = self.lstm(self.embed(tokens))[0]
        h = self.rnn(self.gru(self.norm(self.attention(h, h, h)[0] + h))[0])[0]
        return h * self.gain + self.image(images.permute(0, 3, 1, 2))[:, None]


def from_torch():
    model = Everything().eval()
    for name, value in model.state_dict().items():
        low = 0.5 if name.endswith("running_var") else -1
        value.copy_(torch.tensor(rng.uniform(low, 1, value.shape)).bfloat16())
    state = model.state_dict()
    torch.save(state, HERE / "state.pt")
    safetensors.torch.save_file(
        {name: value.bfloat16() for name, value in state.items()}, HERE / "bfloat16.safetensors"
    )

    whole = torch.arange(12.0).reshape(3, 4)
    odd = {"whole": whole, "view": whole.T[1:, ::2], "half": whole.bfloat16(), "param": nn.Parameter(whole[0, 1])}
    torch.save({"epoch": 3, "model": odd}, HERE / "views-old.pt", _use_new_zipfile_serialization=False)
    torch.save({"epoch": 3, "model": odd | {"half": whole.to(torch.float8_e4m3fn)}}, HERE / "views.pt")
    return model(torch.tensor(TOKENS), torch.tensor(IMAGES)).detach().numpy()


def from_keras():
    """The names sort otherwise than the layers stand, and many shapes are alike."""
    tokens = keras.Input((5,), dtype="int32")
    h = K.Bidirectional(K.GRU(2, return_sequences=True), name="z")(K.Embedding(7, 4, name="y")(tokens))
    h = K.LayerNormalization(name="x")(K.MultiHeadAttention(2, 2, name="w")(h, h))
    h = K.Conv1DTranspose(4, 2, name="v")(K.DepthwiseConv1D(2, name="u")(K.Dense(4, "tanh", name="t")(h)))
    h = K.LSTM(4, return_sequences=True, name="s")(K.BatchNormalization(name="r")(h))
    model = keras.Model(tokens, K.Dense(4, name="q")(K.SimpleRNN(4, name="p")(h)))
    for weight in model.weights:
        weight.assign(rng.uniform(0.5 if "variance" in weight.name else -1, 1, weight.shape))
    model.compile("sgd", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(HERE / "net.keras")
    model.save(HERE / "net.h5")
    model.save_weights(HERE / "net.weights.h5")
    return np.asarray(model(TOKENS))


np.savez(HERE / "expected.npz", tokens=TOKENS, images=IMAGES, torch=from_torch(), keras=from_keras())
