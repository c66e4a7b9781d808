// What epilogue.glsl takes. A shader that includes it numbers its own constants from 4.
#ifndef NYBBLE_EPILOGUE_INTERFACE_H
#define NYBBLE_EPILOGUE_INTERFACE_H

#include "kernels/vulkan/interface.h"

NYBBLE_CONSTANTS(EpilogueConstants)
NYBBLE_CONSTANT(2, bool, ALIGNED)     // Every run of four channels is whole and aligned.
NYBBLE_CONSTANT(3, uint, FIXED_BITS)  // Epilogue::bits, or all ones to leave them to run time.
NYBBLE_END_CONSTANTS

#endif
