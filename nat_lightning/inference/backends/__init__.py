"""The back ends that translate: PyTorch, exports, Hugging Face and CTranslate2."""
