// What the attention shaders take. The operator is described in ir/attention_ops.h.
#ifndef NYBBLE_ATTENTION_ATTENTION_INTERFACE_H
#define NYBBLE_ATTENTION_ATTENTION_INTERFACE_H

#include "kernels/vulkan/interface.h"
#ifdef __cplusplus
#include "kernels/vulkan/parameters.h"
#endif

NYBBLE_CONSTANTS(AttentionConstants)
NYBBLE_CONSTANT(2, bool, VECTOR)     // Runs of four elements are whole and aligned.
NYBBLE_CONSTANT(3, uint, UNDEFINED)  // An UndefinedSoftmax.
NYBBLE_CONSTANT(4, uint, Q_TYPE)
NYBBLE_CONSTANT(5, uint, KV_TYPE)
NYBBLE_CONSTANT(6, uint, OUTPUT_TYPE)
NYBBLE_CONSTANT(7, int, LEFT_WINDOW)
NYBBLE_CONSTANT(8, int, RIGHT_WINDOW)
NYBBLE_CONSTANT(9, float, SOFTCAP)
NYBBLE_CONSTANT(10, bool, HIDES)  // Else the operator has a fill.
NYBBLE_CONSTANT(11, uint, FILL_BITS)
NYBBLE_CONSTANT(12, int, BIAS_KEY_STRIDE)  // -1 if there is none, as for the mask.
NYBBLE_CONSTANT(13, int, MASK_KEY_STRIDE)
NYBBLE_CONSTANT(14, bool, HAS_SPANS)
NYBBLE_CONSTANT(15, bool, HAS_SINKS)
NYBBLE_END_CONSTANTS

NYBBLE_CONSTANTS(AttentionRowsConstants)
NYBBLE_CONSTANT(16, uint, QUADS)        // Of query rows.
NYBBLE_CONSTANT(17, uint, VALUE_LANES)  // Threads side by side along the output channels.
NYBBLE_CONSTANT(18, uint, RUNS)         // Loads that a thread starts before using one.
NYBBLE_CONSTANT(19, bool, SPLIT)
NYBBLE_CONSTANT(20, uint, KEY_LANES)  // Threads side by side along a key.
NYBBLE_END_CONSTANTS

NYBBLE_CONSTANTS(FlashConstants)
NYBBLE_CONSTANT(21, uint, TILE_ROWS)  // Queries.
NYBBLE_CONSTANT(22, uint, BLOCK_KEYS)
NYBBLE_CONSTANT(23, uint, TILE_CHANNELS)  // Of the output.
NYBBLE_CONSTANT(24, uint, PADDED_DEPTH)
NYBBLE_CONSTANT(25, bool, OCTETS)  // Runs of eight elements are whole and aligned.
NYBBLE_CONSTANT(26, bool,
                IS_PADDED)  // The depth is less than PADDED_DEPTH, or the channels do not fill their tiles.
NYBBLE_CONSTANT(27, uint, FRAGMENT_M)
NYBBLE_CONSTANT(28, uint, FRAGMENT_N)
NYBBLE_CONSTANT(29, uint, FRAGMENT_K)
NYBBLE_CONSTANT(30, bool, SWAPPED)      // For fragments.glsl.
NYBBLE_CONSTANT(31, bool, UNROLLS)      // There are registers to unroll products and to fetch ahead.
NYBBLE_CONSTANT(32, bool, HEADS_FIRST)  // The output is [B,H,S,E].
NYBBLE_END_CONSTANTS

NYBBLE_PARAMETERS(AttentionParameters)
NYBBLE_FIELD(uvec4, RowLayout, q_layout)
NYBBLE_FIELD(uvec4, RowLayout, k_layout)
NYBBLE_FIELD(uvec4, RowLayout, v_layout)
NYBBLE_FIELD(uvec4, RowLayout, bias_layout)
NYBBLE_FIELD(uvec4, RowLayout, mask_layout)
NYBBLE_NUMBER(uint, first_span)
NYBBLE_NUMBER(uint, span_stride)
NYBBLE_NUMBER(uint, first_sink)
NYBBLE_NUMBER(uint, batches)
NYBBLE_NUMBER(uint, key_heads)
NYBBLE_NUMBER(uint, heads_per_key)
NYBBLE_NUMBER(uint, queries)
NYBBLE_NUMBER(uint, most_keys)
NYBBLE_NUMBER(uint, depth)
NYBBLE_NUMBER(uint, value_depth)
NYBBLE_NUMBER(float, scale)
NYBBLE_NUMBER(uint, parts)
NYBBLE_END_PARAMETERS

#endif
