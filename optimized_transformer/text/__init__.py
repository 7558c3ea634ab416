"""Text: lines, vocabularies, sentences and placeholders. Nothing here needs TensorFlow."""
