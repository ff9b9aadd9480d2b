"""From a graph to an ONNX file. It knows nothing of models. Importing it needs the package onnx."""

from framework.onnx import forms as forms  # importing them registers them
from framework.onnx.builder import INT64 as INT64
from framework.onnx.builder import TEXT as TEXT
from framework.onnx.builder import Builder as Builder
from framework.onnx.builder import Value as Value
from framework.onnx.checking import check as check
from framework.onnx.forms.reductions import first_largest as first_largest
from framework.onnx.translation import NoForm as NoForm
from framework.onnx.translation import Translation as Translation
from framework.onnx.translation import form as form
