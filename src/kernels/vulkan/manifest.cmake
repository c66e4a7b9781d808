# Every shader module. A module differs from its siblings only in what a specialization constant
# cannot change: types, and the device features that it needs.

nybble_shader_enum(DType base/dtype.h)
nybble_shader_enum(Opcode ir/expression.h)
nybble_shader_enum(Reduction ir/ops.h)
nybble_shader_enum(Pooling ir/ops.h)
nybble_shader_enum(Activation ir/product_ops.h)
nybble_shader_enum(ZeroPoints kernels/vulkan/parameters.h)
nybble_shader_enum(EpilogueBit kernels/vulkan/parameters.h)

nybble_shader(Elementwise elementwise)
nybble_shader(Transpose transpose)
nybble_shader(Concat concat)
nybble_shader(Gather gather)
nybble_shader(Reduce reduce)
nybble_shader(Pool pool)

nybble_shader(Softmax softmax)
nybble_shader(SoftmaxSubgroup softmax SUBGROUPS)
nybble_shader(Norm norm)
nybble_shader(NormSubgroup norm SUBGROUPS)
nybble_shader(Attention attention)
nybble_shader(AttentionSubgroup attention SUBGROUPS)

nybble_shader(PackWeights pack_weights)
nybble_shader(DepthwiseFloat depthwise)
nybble_shader(DepthwiseInt8 depthwise INTEGER)
nybble_shader(ProductFloat product)
nybble_shader(ProductHalfMatrix product HALF MATRIX)
nybble_shader(ProductInt8 product INTEGER)
nybble_shader(ProductInt8Dot product INTEGER DOT)
nybble_shader(ProductInt8Matrix product INTEGER MATRIX)

nybble_shader(QuantizedRows quantized_rows)
nybble_shader(QuantizedRowsSubgroup quantized_rows SUBGROUPS)
nybble_shader(QuantizedTiles product QUANTIZED)
nybble_shader(QuantizedTilesMatrix product QUANTIZED HALF MATRIX)
