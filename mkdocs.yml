# `make docs` builds this, through tools/build_site.py.
site_name: framework
docs_dir: build/pages
site_dir: build/site
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/data/README.md
theme:
  name: material
  font: false
  features: [navigation.footer, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [tools/build_site.py:FenceExamples]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
nav:
  - README.md
  - Start:
      - docs/install.md
      - docs/tutorial.md
      - docs/coming-from.md
      - docs/glossary.md
      - docs/examples.md
  - Jobs:
      - docs/estimators.md
      - docs/forecasting.md
      - docs/pretrained.md
      - docs/generation.md
      - docs/onnx.md
      - docs/command-line.md
  - Models:
      - docs/writing-layers.md
      - docs/models.md
      - docs/layers.md
      - docs/convolution.md
      - docs/sequences.md
      - docs/costs.md
      - docs/optimizers.md
  - Data:
      - docs/data.md
      - docs/tables.md
      - docs/preparation.md
      - docs/large-data.md
  - Running:
      - docs/training.md
      - docs/callbacks.md
      - docs/checkpoints.md
      - docs/troubleshooting.md
      - docs/updates.md
      - docs/many-models.md
      - docs/precision.md
      - docs/devices.md
  - Old code and weights:
      - docs/theano.md
      - docs/old-weights.md
  - The library:
      - docs/performance.md
      - docs/kernels.md
      - docs/how-it-works.md
      - docs/contributing.md
      - CHANGELOG.md
      - docs/reference.md
