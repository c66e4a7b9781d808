// Independent chains of multiply-adds that stay in registers, to measure the device's highest rate.
#version 450
#ifdef DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "common.glsl"

layout(constant_id = 2) const uint CHAINS = 1;
layout(constant_id = 3) const uint STEPS = 1;  // Of each chain in a round.
layout(constant_id = 4) const uint M = 1;      // These three are for MATRIX.
layout(constant_id = 5) const uint N = 1;
layout(constant_id = 6) const uint K = 1;

layout(push_constant) uniform Parameters {
  uint rounds;
  int one;  // Hidden from the compiler.
};

#ifdef INTEGER
#define Operand int8_t
#define Scalar int
#else
#define Operand float16_t
#define Scalar float
#endif

#ifdef MATRIX
#define Left coopmat<Operand, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<Operand, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sum coopmat<Scalar, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#else
#define Sum Scalar
#endif

layout(binding = 0) buffer Output { Scalar results[]; };

void main() {
  Sum sums[CHAINS];
#ifdef MATRIX
  Left a = Left(Operand(one));
  Right b = Right(Operand(one));
  UNROLL for (uint i = 0; i < CHAINS; ++i) sums[i] = Sum(Scalar(i));
#else
  Sum factor = Sum(-one);
  UNROLL for (uint i = 0; i < CHAINS; ++i) sums[i] = Sum(global_index() + i);
#endif

  for (uint round = 0; round < rounds; ++round) {
    UNROLL for (uint step = 0; step < STEPS; ++step) {
      UNROLL for (uint i = 0; i < CHAINS; ++i) {
#if defined(MATRIX)
        sums[i] = coopMatMulAdd(a, b, sums[i]);
#elif defined(DOT)
        sums[i] += dotPacked4x8EXT(sums[i], factor);
#elif defined(INTEGER)
        sums[i] = sums[i] * sums[i] + factor;
#else
        sums[i] = fma(sums[i], sums[i], factor);
#endif
      }
    }
  }

  UNROLL for (uint i = 1; i < CHAINS; ++i) sums[0] += sums[i];
#ifdef MATRIX
  coopMatStore(sums[0], results, 0, N, gl_CooperativeMatrixLayoutRowMajor);
#else
  results[global_index()] = sums[0];
#endif
}
