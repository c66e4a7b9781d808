// What depthwise_rows.comp takes.
#ifndef NYBBLE_CONV_DEPTHWISE_ROWS_INTERFACE_H
#define NYBBLE_CONV_DEPTHWISE_ROWS_INTERFACE_H

#include "kernels/vulkan/interface.h"
#ifdef __cplusplus
#include "kernels/vulkan/parameters.h"
#endif

NYBBLE_CONSTANTS(DepthwiseRowsConstants)
NYBBLE_CONSTANT(4, uint, SOURCE_TYPE)
NYBBLE_CONSTANT(5, int, PIXELS)
NYBBLE_CONSTANT(6, int, WIDTH)   // Of the window.
NYBBLE_CONSTANT(7, int, STRIDE)  // Across.
NYBBLE_END_CONSTANTS

NYBBLE_PARAMETERS(DepthwiseRowsParameters)
NYBBLE_FIELD(Window, WindowParameters, window)
NYBBLE_FIELD(Epilogue, EpilogueParameters, epilogue)
NYBBLE_NUMBER(uint, lines)       // Of the output, in all images.
NYBBLE_NUMBER(uint, quads)       // Of channels.
NYBBLE_NUMBER(uint, input_flip)  // Makes a byte unsigned.
NYBBLE_NUMBER(int, input_zero)   // Of the unsigned byte.
NYBBLE_END_PARAMETERS

#endif
