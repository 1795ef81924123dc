"""`stretto bench`: loads a speech server over HTTP and times it as its listeners would."""
