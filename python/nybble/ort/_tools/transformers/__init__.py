"""What libraries use of onnxruntime.transformers to run models, for when it is not installed."""
