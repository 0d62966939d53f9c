site_name: gpuvision
site_dir: build/site
use_directory_urls: false  # So that the pages can be opened from the disk.
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.

nav:
  - Start:
      - index.md
      - tutorial.md
  - How to:
      - migrating.md
      - loader.md
      - trainers.md
      - augmentation.md
      - detection.md
      - diffusion.md
      - pretrained.md
      - vision-language.md
      - streaming.md
      - serving.md
      - frameworks.md
      - troubleshooting.md
  - Reference:
      - gallery.md
      - transforms.md
      - decoding.md
      - files.md
      - ops.md
      - engines.md
      - compatibility.md
      - albumentations.md
      - performance.md
      - gpu-status.md
  - API:
      - api/transforms.md
      - api/functional.md
      - api/data.md
      - api/io.md
      - api/tv_tensors.md
      - api/ops.md
      - api/recipes.md
      - api/gpuvision.md
  - For contributors:
      - architecture.md
      - kernels.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_unknown_params: false  # tests/project/test_docs.py checks them against the real signatures.
              warn_missing_types: false
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            line_length: 90
            show_bases: false
            show_source: false
            show_root_full_path: false
            show_root_toc_entry: false
