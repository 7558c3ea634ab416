"""From a corpus to TFRecords, and from those to `tf.data` batches."""
