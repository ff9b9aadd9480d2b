"""Which modules `theano` has, and where their names come from.

Each module lists its sources, and the first that has a name gives it. `"module"` offers all that the module exports,
and `"module: a b=c"` offers its `a`, and its `c` under the old name `b`.
"""

_HERE = "framework.compat"

_CONFIG = f"{_HERE}.config: config"
_FLAGS = f"{_HERE}.config: change_flags"
_GRAPH = "pytensor.graph.basic: Apply Constant Variable"
_TYPES = "pytensor.graph.type: Type PureType=Type"
_GENERIC = "pytensor.link.c.type: Generic generic"
_OP = f"{_HERE}.ops: Op PureOp=Op"
_FGRAPH = "pytensor.graph.fg: FunctionGraph"
_ERRORS = "pytensor.graph.utils: InconsistencyError MethodNotDefined MissingInputError"
_FUNCTION = f"{_HERE}.functions: function Function In Out Param pfunc=function SymbolicInput=In SymbolicOutput=Out"
_UNUSED = "pytensor.compile.maker: UnusedInputError"
_SHARED = (f"{_HERE}.variables: shared", "pytensor.compile.sharedvalue: SharedVariable shared_constructor")
_MODES = f"{_HERE}.modes: Mode DebugMode=Mode ProfileMode=Mode FAST_RUN FAST_COMPILE get_mode get_default_mode"
_COMPILE_OPS = (
    f"{_HERE}.ops: as_op ViewOp",
    f"{_HERE}.broadcasting: Rebroadcast",
    "pytensor.compile.ops: DeepCopyOp FromFunctionOp deep_copy_op view_op",
    "pytensor.tensor.shape: Shape Shape_i SpecifyShape shape specify_shape",
)
_BUILDERS = f"{_HERE}.ops: OpFromGraph"
_CLONE = f"{_HERE}.graphs: clone"
_UPDATES = f"{_HERE}.scans: OrderedUpdates"
_UNTIL = "pytensor.scan.utils: until"
_ASSERT = "pytensor.raise_op: Assert assert_op assert_=assert_op"
_STREAMS = f"{_HERE}.random_streams: RandomStreams"
_TENSOR = (f"{_HERE}.tensor", f"{_HERE}.broadcasting", f"{_HERE}.constructors", "pytensor.tensor")
_VARIABLES = (f"{_HERE}.variables: TensorVariable", "pytensor.tensor.variable: TensorConstant _tensor_py_operators")
_SIGMOIDS = ("pytensor.tensor: sigmoid softplus", "pytensor.scalar: scalar_sigmoid=sigmoid")
_NNET = (f"{_HERE}.nnet", *_SIGMOIDS, f"{_HERE}.normalization: batch_normalization")
_LINALG = (
    f"{_HERE}.linalg",
    "pytensor.tensor: alloc_diag=diag diag extract_diag=diagonal trace",
    *("pytensor.tensor.linalg: solve_symmetric=solve", "pytensor.tensor.linalg"),
)
_ABSTRACT_CONVS = (
    f"{_HERE}.convolution: AbstractConv2d AbstractConv2d_gradInputs AbstractConv2d_gradWeights",
    f"{_HERE}.convolution: AbstractConv3d AbstractConv3d_gradInputs AbstractConv3d_gradWeights",
)
_NEIGHBOURS = (f"{_HERE}.pooling: images2neibs neibs2images",)
_POOLING = (f"{_HERE}.pooling", f"{_HERE}.pooling_ops")
_DEBUG_VALUES = f"{_HERE}.debugging: debug_assert debug_error_message get_debug_values get_test_value"
_MONITOR = f"{_HERE}.monitoring: MonitorMode"
_PROFILE = f"{_HERE}.profiling: ProfileStats"
_OPTDB = f"{_HERE}.gpu: optdb"
_HASHTYPE = f"{_HERE}.utilities: hashtype"
_SPARSE = (
    "pytensor.sparse: SparseType=SparseTensorType",
    "pytensor.sparse.variable: SparseVariable SparseConstant",
    f"{_HERE}.utilities: enable_sparse=PRESENT",
    "pytensor.sparse",
)


def _all_as(names: str, stand_in: str) -> str:
    return f"{_HERE}.gpu: " + " ".join(f"{name}={stand_in}" for name in names.split())


_REWRITERS = _all_as("OpWiseCLinker CLinker TopoOptimizer local_optimizer", "refuse_c")

# In these packages, a name that no source has is a `gpu.stand_in`.
GPU_PACKAGES = ("theano.sandbox.cuda", "theano.gpuarray", "theano.sandbox.gpuarray")
_GPU_BASICS = (
    _all_as("as_cuda_ndarray_variable as_gpuarray_variable gpu_contiguous gpu_from_host host_from_gpu", "moved"),
    _all_as("GpuContiguous GpuFromHost HostFromGpu", "mover"),
    _all_as("register_opt register_opt2 op_lifter", "unregistered"),
    f"{_HERE}.gpu: gpu_alloc_empty=alloc_empty GpuAllocEmpty=allocator",
    f"{_HERE}.variables: shared_constructor=shared float32_shared_constructor=shared",
)
_GPU_MODULES = {
    **dict.fromkeys(("basic_ops", "opt", "type", "var"), _GPU_BASICS),
    **dict.fromkeys(("elemwise", "extra_ops", "fftconv", "fp16_help", "kernel_codegen", "linalg", "neighbours"), ()),
    **dict.fromkeys(("nnet", "nvcc_compiler", "opt_util", "pool", "reduction", "sort", "subtensor"), ()),
    "blas": (f"{_HERE}.cudnn: GpuCorrMM GpuCorr3dMM=GpuCorrMM",),
    "rng_curand": (f"{_HERE}.random_streams: CURAND_RandomStreams=RandomStreams",),
    "dnn": (
        f"{_HERE}.gpu: dnn_available dnn_present=dnn_available",
        f"{_HERE}.cudnn: dnn_conv3d=dnn_conv dnn_gradinput3d=dnn_gradinput dnn_gradweight3d=dnn_gradweight",
        f"{_HERE}.cudnn: GpuDnnConv3d=GpuDnnConv GpuDnnConv3dGradI=GpuDnnConvGradI GpuDnnConv3dGradW=GpuDnnConvGradW",
        f"{_HERE}.cudnn",
        *_GPU_BASICS,
    ),
}

MODULES: dict[str, tuple[str, ...]] = {
    "theano": (
        *(_CONFIG, _FLAGS, _GRAPH, _TYPES, _GENERIC, _OP, _FGRAPH, _ERRORS, _FUNCTION, _MODES, _BUILDERS, _CLONE),
        *(_UPDATES, f"{_HERE}.scans", f"{_HERE}.variables: shared _asarray=asarray", f"{_HERE}.ops: as_op"),
        f"{_HERE}.config: __version__=VERSION",
        "theano.gradient: grad Rop Lop subgraph_grad",
        "pytensor.printing: pp pprint",
        "pytensor.tensor: dot get_scalar_constant_value=get_underlying_scalar_constant_value",
    ),
    "theano.version": (f"{_HERE}.config: version=VERSION full_version=VERSION short_version=VERSION",),
    "theano.configdefaults": (_CONFIG,),
    "theano.configparser": (
        *(_CONFIG, _FLAGS, f"{_HERE}.config: AddConfigVar=add_flag"),
        f"{_HERE}.config: BoolParam=parameter EnumStr=parameter FloatParam=parameter IntParam=parameter",
        f"{_HERE}.config: ConfigParam=parameter StrParam=parameter",
    ),
    "theano.compat": (
        "collections: OrderedDict",
        "collections.abc: Callable Iterable Mapping ValuesView DictMixin=MutableMapping",
        "builtins: izip=zip imap=map ifilter=filter next",
        "six: PY3 BytesIO b get_unbound_function",
        f"{_HERE}.utilities: exc_message",
    ),
    "theano.compat.python2x": ("collections: OrderedDict Counter defaultdict deque", "builtins: all any"),
    "theano.compat.six": (),
    "theano.compile": (_FUNCTION, _UNUSED, _MODES, _BUILDERS, _MONITOR, _PROFILE, _OPTDB, *_SHARED, *_COMPILE_OPS),
    "theano.compile.builders": (_BUILDERS,),
    "theano.compile.debugmode": (_MODES, _all_as("default_make_thunk", "refuse_c")),
    "theano.compile.function_module": (_FUNCTION, _UNUSED),
    "theano.compile.io": (_FUNCTION,),
    "theano.compile.mode": (_MODES, _OPTDB),
    "theano.compile.monitormode": (_MONITOR,),
    "theano.compile.profiling": (_PROFILE,),
    "theano.compile.nanguardmode": (f"{_HERE}.modes: NanGuardMode",),
    "theano.compile.ops": _COMPILE_OPS,
    "theano.compile.sharedvalue": _SHARED,
    "theano.gof": (
        *(_GRAPH, _TYPES, _GENERIC, _OP, _FGRAPH, _ERRORS, _REWRITERS, _HASHTYPE),
        *("pytensor.link.basic: Container", "pytensor.graph.basic: Value=Constant"),
        "types: ParamsType=SimpleNamespace",  # it described an Op's params to its C code
    ),
    "theano.gof.cmodule": (_all_as("get_lib_extension", "refuse_c"),),
    "theano.gof.compilelock": (f"{_HERE}.utilities: get_lock release_lock",),
    "theano.gof.opt": (_REWRITERS,),
    "theano.gof.fg": (_FGRAPH, _ERRORS),
    "theano.gof.graph": (
        f"{_HERE}.graphs: inputs ancestors variables io_toposort is_same_graph ops list_of_nodes=io_toposort",
        "pytensor.graph.basic",
    ),
    "theano.gof.null_type": ("pytensor.graph.null_type: NullType",),
    "theano.gof.op": (_OP, _DEBUG_VALUES),
    "theano.gof.type": (_TYPES, _GENERIC),
    "theano.gof.utils": (_ERRORS, _HASHTYPE, "pytensor.graph.utils: scratchpad=Scratchpad"),
    "theano.gradient": (f"{_HERE}.gradient", "pytensor.gradient: consider_constant=zero_grad", "pytensor.gradient"),
    "theano.ifelse": ("pytensor: ifelse", "framework.engine: IfElse"),
    "theano.printing": (f"{_HERE}.functions: debugprint", "pytensor.printing: _TagGenerator", "pytensor.printing"),
    "theano.misc": (),
    "theano.misc.pkl_utils": (f"{_HERE}.saving",),
    "theano.misc.strutil": (f"{_HERE}.utilities: render_string",),
    "theano.tests": (),
    "theano.tests.disturb_mem": (f"{_HERE}.debugging: disturb_mem",),
    "theano.tests.record": (f"{_HERE}.monitoring: MismatchError Record RecordMode",),
    "theano.tests.unittest_tools": (f"{_HERE}.debugging: assert_allclose fetch_seed seed_rng verify_grad",),
    "theano.updates": (_UPDATES,),
    "theano.scalar": (
        f"{_HERE}.scalars",
        "pytensor.scalar: Scalar=ScalarType abs_=abs sgn=sign inv=reciprocal",
        "pytensor.scalar",
    ),
    "theano.scalar.basic": ("theano.scalar",),
    "theano.scan_module": (f"{_HERE}.scans", _UNTIL, _CLONE),
    "theano.scan_module.scan_op": ("pytensor.scan.op: Scan",),
    "theano.scan_module.scan_utils": (_UNTIL, _CLONE, "pytensor.graph.basic: equal_computations"),
    "theano.sparse": _SPARSE,
    "theano.sparse.basic": _SPARSE,
    "theano.sparse.sandbox": (),
    "theano.sparse.sandbox.sp2": _SPARSE,
    "theano.tensor": (
        "theano.gradient: grad Rop Lop jacobian hessian consider_constant verify_grad",
        f"{_HERE}.variables: _shared=shared squeeze",
        "pytensor.tensor: abs_=abs extract_diag=diagonal inv=reciprocal sgn=sign",
        "pytensor.tensor: get_scalar_constant_value=get_underlying_scalar_constant_value",
        "pytensor.tensor.elemwise: CAReduce DimShuffle Elemwise",
        "pytensor.tensor.exceptions: NotScalarConstantError ShapeError",
        "pytensor.gradient: DisconnectedType grad_not_implemented grad_undefined numeric_grad",
        "pytensor.tensor.basic: Alloc AllocEmpty ARange Eye Join ScalarFromTensor Split TensorFromScalar",
        "pytensor.tensor.math: Argmax Dot Sum",
        "pytensor.tensor.shape: Reshape Shape SpecifyShape",
        "pytensor.tensor.subtensor: AdvancedIncSubtensor AdvancedSubtensor IncSubtensor Subtensor",
        "pytensor.tensor.type: complex_dtypes continuous_dtypes discrete_dtypes float_dtypes int_dtypes integer_dtypes",
        "pytensor.tensor.type: all_dtypes uint_dtypes",
        *(_CONFIG, _GRAPH, _OP, *_VARIABLES, *_TENSOR),
    ),
    "theano.tensor.basic": ("theano.tensor", _HASHTYPE, f"{_HERE}.tensor: _allclose=allclose_by_dtype"),
    "theano.tensor.elemwise": ("pytensor.tensor.elemwise",),
    "theano.tensor.extra_ops": (f"{_HERE}.tensor: repeat", f"{_HERE}.variables: squeeze", "pytensor.tensor.extra_ops"),
    "theano.tensor.fft": ("pytensor.tensor.fft",),
    "theano.tensor.nlinalg": _LINALG,
    "theano.tensor.slinalg": _LINALG,
    "theano.tensor.sort": (f"{_HERE}.tensor: argtopk topk topk_and_argtopk", "pytensor.tensor: argsort sort"),
    "theano.tensor.opt": (_ASSERT, "pytensor.tensor.basic: MakeVector"),
    "theano.tensor.sharedvar": (
        "pytensor.tensor.sharedvar: SharedVariable TensorSharedVariable ScalarSharedVariable=TensorSharedVariable",
    ),
    "theano.tensor.subtensor": ("pytensor.tensor.subtensor",),
    "theano.tensor.type": (f"{_HERE}.broadcasting: TensorType",),
    "theano.tensor.var": _VARIABLES,
    "theano.tensor.xlogx": (f"{_HERE}.tensor: xlogx xlogy0",),
    "theano.tensor.shared_randomstreams": (_STREAMS, f"{_HERE}.random_streams: RandomStateSharedVariable"),
    "theano.tensor.nnet": (*_NNET, f"{_HERE}.convolution"),
    "theano.tensor.nnet.nnet": _NNET,
    "theano.tensor.nnet.sigm": _NNET,
    "theano.tensor.nnet.bn": (f"{_HERE}.normalization",),
    "theano.tensor.nnet.abstract_conv": (f"{_HERE}.convolution", *_ABSTRACT_CONVS),
    "theano.tensor.nnet.conv": (f"{_HERE}.convolution: conv2d ConvOp",),
    "theano.tensor.nnet.Conv3D": (f"{_HERE}.convolution: conv3D=channels_last_conv3d",),
    "theano.tensor.nnet.conv3d2d": (f"{_HERE}.convolution: conv3d=time_first_conv3d",),
    "theano.tensor.nnet.neighbours": _NEIGHBOURS,
    "theano.tensor.signal": (),
    "theano.tensor.signal.conv": (f"{_HERE}.convolution: conv2d=signal_conv2d",),
    "theano.tensor.signal.downsample": _POOLING,
    "theano.tensor.signal.pool": _POOLING,
    "theano.sandbox": (),
    "theano.sandbox.linalg": _LINALG,
    "theano.sandbox.linalg.ops": _LINALG,
    "theano.sandbox.neighbours": _NEIGHBOURS,
    "theano.sandbox.rng_mrg": (f"{_HERE}.random_streams: MRG_RandomStreams",),
    "theano.sandbox.softsign": (f"{_HERE}.nnet: softsign",),
    "theano.sandbox.cuda": (
        f"{_HERE}.gpu: cuda_available=ABSENT cuda_enabled=ABSENT cuda_ndarray=ABSENT dnn_available unuse use",
        *_GPU_BASICS,
    ),
    "theano.gpuarray": (f"{_HERE}.gpu: pygpu pygpu_activated=ABSENT use", *_GPU_BASICS),
    "theano.sandbox.gpuarray": ("theano.gpuarray",),
    **{f"{package}.{name}": sources for package in GPU_PACKAGES for name, sources in _GPU_MODULES.items()},
}
