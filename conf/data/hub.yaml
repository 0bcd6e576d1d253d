# A Hugging Face dataset, named by data.dataset.
name: hub
layouts:
  - {train: "hub:train", valid: "hub:validation", test: "hub:test"}
