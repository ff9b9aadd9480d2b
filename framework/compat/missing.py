"""What to say about a Theano name that is not here."""

import re

_CUDA = (
    "it requires a GPU with Theano's own CUDA code. Use theano.tensor.nnet.conv2d and theano.tensor.signal.pool, "
    "which run on whatever device JAX has"
)
_ADVICE = {
    r"\.(cuda|gpuarray)\b": _CUDA,
    r"\.(opt|optdb|toolbox|local_optimizer|Optimizer)\b": "write graph rewrites with pytensor.graph.rewriting",
    r"COp|OpenMPOp|Linker|cmodule|\.blas": "no C code is compiled. Give a theano.Op a `perform` method",
    r"\.pkl_utils\b": "use its dump and load, or framework.weights.read_arrays",
    r"raw_random|\.multinomial|randomstreams": "use theano.tensor.shared_randomstreams.RandomStreams",
    r"scan_checkpoints": "use theano.scan, which keeps every step",
    r"\.corr|ConvOp|CorrMM|Conv3D|convTransp": "use theano.tensor.nnet.conv2d, conv3d or conv2d_transpose",
    r"Grad\b|Dx\b": "take the gradient with theano.grad",
    r"inplace": "use the form without `inplace`: XLA reuses memory by itself",
    r"Profile|profil": "use jax.profiler or cProfile",
    r"\.tests?\b": "Theano's own tests are not included. theano.gradient.verify_grad checks a gradient",
    r"\.nnet\b": "see framework.layers, framework.costs and pytensor.tensor.special",
}
_SUCCESSORS = {"gof": "pytensor.graph"} | {
    name: f"pytensor.{name}" for name in ("compile", "gradient", "printing", "scalar", "sparse", "tensor")
}


def explain(name: str) -> str:
    """Say that `name` is lacking, and what to use in its place."""
    packages = name.split(".")[1:-1]
    successor = _SUCCESSORS.get(packages[0], "pytensor") if packages else "pytensor"
    fallback = f"check the spelling, or look for its successor in {successor}, whose variables are the same"
    advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, name)), fallback)
    return f"framework.compat does not provide {name}: {advice}."
