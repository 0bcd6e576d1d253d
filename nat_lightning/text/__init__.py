"""Lines, sentences, protected spans and tokenizers. None of it needs torch."""
