site_name: tonesteer
site_description: A continuous tone dial for any Hugging Face causal language model.
site_dir: build/site
strict: true
use_directory_urls: false  # So that the built pages open from a folder.

nav:
  - Guide:
      - Quickstart: index.md
      - Make a dial: dials.md
      - Check a vector: checking.md
      - Keep the facts: respond.md
      - The slider: slider.md
      - Share on the Hub: sharing.md
      - Serve with vLLM: vllm.md
      - Serve with llama.cpp: llama-cpp.md
      - From repeng or steering-vectors: migrating.md
      - How it works: how-it-works.md
      - Limits: limits.md
  - Reference:
      - Results: results.md
      - Supported models: models.md
      - Commands: commands.md
      - Steering: steering.md
      - Extraction: extraction.md
      - Calibration and recipes: calibration.md
      - Pairs and prompts: pairs.md
      - Diagnosis: diagnose.md
      - Evaluation: evaluate.md
      - Judges and checks: judges.md
      - File format: file-format.md
      - API: api.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would come from another host. Pygments does the work instead.
  navigation_depth: 2
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
