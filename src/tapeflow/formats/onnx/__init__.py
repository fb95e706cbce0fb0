"""From a model to an ONNX file, by way of `formats.export`.

That package traces the model (`subject`, `sizes`) and lowers its kernels to a few ops. Where its
choice suits only TF.js, `lowering` has another. Each op then becomes ONNX nodes (`ops`), in a
`graph` that puts transposes off, so that images stay channels-first from one convolution to the
next. The result becomes a protocol buffer (`document`), and is compared with the model
(`checking`).
"""
