# The manual as a site, which `./dev docs` builds. Doxyfile adds the C++ reference.
site_name: Tenter
docs_dir: ../../docs
site_dir: ../../build/site
strict: true
validation:
  anchors: warn
  omitted_files: warn
  absolute_links: ignore
hooks: [pages.py]
extra_css: [wide.css]
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [../../build/typed]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            filters: ["!^_"]
not_in_nav: source/
nav:
  - Start here:
      - Overview: index.md
      - tutorial.md
      - python-tutorial.md
      - building.md
      - from-tvm.md
  - Guides:
      - custom-operator.md
      - cached-model.md
      - slow-kernel.md
      - pytorch.md
      - models.md
      - auto-schedule.md
      - tuning.md
      - inspecting.md
      - cuda.md
      - deploying.md
      - upgrading.md
  - Reference:
      - language.md
      - scans.md
      - operators.md
      - gradients.md
      - schedules.md
      - cuda-schedules.md
      - hopper.md
      - narrow-types.md
      - arrays.md
      - python.md
      - accuracy.md
      - limits.md
      - hardware.md
      - performance.md
      - gpu-performance.md
      - python-api.md
      - cpp-api.md
  - Internals:
      - contributing.md
      - architecture.md
      - testing.md
      - benchmarks.md
