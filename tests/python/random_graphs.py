"""Seeded random graphs, written as cases (docs/cases.md)."""

import math
import random
from dataclasses import dataclass

MOST_ELEMENTS = 6000
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]


@dataclass
class Tensor:
    name: str
    shape: list
    exact: bool  # No rounding has touched it, so every backend takes the same side of a threshold.


class RandomGraph:
    """A step takes a tensor, and gives an expression and its shape, or None if it does not fit."""

    def __init__(self, seed, wild=False):
        """A `wild` graph also meets NaN, infinities and huge values."""
        self.wild = wild
        self.random = random.Random(seed)
        self.pick, self.between = self.random.choice, self.random.randint
        self.dtype = self.pick(["f32"] * 5 + ["f16"] + ["f16", "i32", "i64"] * (not wild))
        shape = self.random.choices(SIZES[:9], k=self.pick([1, 2, 3, 3, 4, 4, 4, 5]))
        self.tensors = [Tensor("t0", shape, True)]
        self.statements = [f"t0 = {self.fresh(shape, constant=False)}"]

    def body(self):
        moves = [self.transpose, self.slice, self.reshape, self.concat, self.pad, self.expand]
        moves += [self.gather, self.select]
        sums = [self.unary, self.binary, self.binary, self.binary, self.reduce]
        if self.dtype.startswith("f"):
            sums += [self.matmul, self.conv, self.conv, self.pool, self.norm, self.resize]
            sums += [self.gated, self.spelled_norm, self.attention, self.attention]
            moves += [self.spike] * 4 * self.wild
        if self.dtype == "f32":
            sums += [self.int4, self.far_scales] + [self.quantized_matmul] * (not self.wild)
        for _ in range(self.between(3, 16)):
            x = self.tensors[-1] if self.chance(0.75) else self.pick(self.tensors)
            step = self.pick(moves + sums)
            self.used = [x]
            made = step(x)
            if made and 0 < math.prod(made[1]) <= MOST_ELEMENTS and 0 < len(made[1]) <= 5:
                exact = step in moves and all(tensor.exact for tensor in self.used)
                self.tensors.append(Tensor(f"t{len(self.tensors)}", made[1], exact))
                self.statements.append(f"{self.tensors[-1].name} = {made[0]}")
        outputs = sorted({self.tensors[-1].name, self.pick(self.tensors).name})
        if self.chance(0.3):  # A second name for an output's memory.
            outputs.append(f"Reshape({self.pick(outputs)}, [-1])")
        self.random.shuffle(outputs)
        return "; ".join([*self.statements, ", ".join(outputs)])

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def fresh(self, shape, constant=None):
        if self.chance(0.5) if constant is None else constant:
            return f"const {self.dtype}{shape}"
        sizes = [f"n={size}" if self.chance(0.2) else str(size) for size in shape]
        return f"{self.dtype}[{','.join(sizes)}]"

    def scalar(self, value):
        return f"{self.dtype}{{{value}}}"

    def or_near(self, right, *near_misses):
        """Mostly the part that a fused pattern needs."""
        return self.pick(near_misses) if self.chance(0.2) else right

    def named(self, expression):
        name = f"u{len(self.statements)}"
        self.statements.append(f"{name} = {expression}")
        return name

    def weights(self, shape, terms):
        return f"const {self.dtype}{shape}~{-(terms**-0.5):.3f}..{terms**-0.5:.3f}"

    def partner(self, x):
        """A tensor that broadcasts to x."""
        earlier = [t for t in self.tensors if t.shape == x.shape and t is not x]
        if earlier and self.chance(0.5):
            self.used.append(self.pick(earlier))
            return self.used[-1].name
        shape = [self.pick([size, size, 1]) for size in x.shape]
        return self.fresh(shape[self.pick([0, 0, self.between(0, len(shape))]) :])

    def transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return f"Transpose({x.name}, perm={order})", [x.shape[axis] for axis in order]

    def slice(self, x):
        axis, step = self.axis(x), self.pick([1, 1, 2, 3, -1, -2])
        start = self.random.randrange(-x.shape[axis], x.shape[axis])
        end = self.pick([self.between(-9, 9), step * 10**6])
        size = len(range(x.shape[axis])[start:end:step])
        return f"Slice({x.name}, [{start}], [{end}], [{axis}], [{step}])", resized(x, axis, size)

    def reshape(self, x):
        shape, rest = [], math.prod(x.shape)
        for _ in range(self.between(0, 3)):
            shape.append(self.pick([size for size in range(1, 34) if rest % size == 0]))
            rest //= shape[-1]
        return f"Reshape({x.name}, {[*shape, -1]})", [*shape, rest]

    def concat(self, x):
        axis, size = self.axis(x), self.pick(SIZES)
        pieces = [x.name, x.name, self.fresh(resized(x, axis, size))]
        self.random.shuffle(pieces)
        shape = resized(x, axis, 2 * x.shape[axis] + size)
        return f"Concat({', '.join(pieces)}, axis={axis})", shape

    def pad(self, x):
        axis, mode = self.axis(x), self.pick(["constant", "edge", "reflect"])
        pads = [self.between(0, min(2, x.shape[axis] - 1)) for _ in range(2)]
        shape = resized(x, axis, x.shape[axis] + sum(pads))
        return f"Pad({x.name}, {pads}, _, [{axis}], mode={mode})", shape

    def expand(self, x):
        shape = [self.between(1, 3)] * self.chance(0.3)
        shape += [self.pick(SIZES) if size == 1 else size for size in x.shape]
        return f"Expand({x.name}, {shape})", shape

    def gather(self, x):
        axis, shape = self.axis(x), self.random.choices(SIZES[:6], k=self.between(0, 2))
        size = x.shape[axis]
        indices = (
            f"{self.pick(['', 'const '])}{self.pick(['i32', 'i64'])}{shape}~{-size}..{size - 1}"
        )
        result = x.shape[:axis] + shape + x.shape[axis + 1 :]
        return f"Gather({x.name}, {indices}, axis={axis})", result

    def select(self, x):
        left = x.name if x.exact else self.fresh(x.shape)
        return f"Where(Less({left}, {self.fresh([1])}), {x.name}, {self.partner(x)})", x.shape

    def spike(self, x):
        """Replaces an element or two."""
        value = self.pick(["nan", "inf", "-inf"] + ["1e9", "-1e9"] * (self.dtype == "f32"))
        threshold = f"{min(3 / math.prod(x.shape), 1) - 1:.4f}"
        chosen = f"Less(f32{x.shape}, {threshold})"
        return f"Where({chosen}, {self.scalar(value)}, {x.name})", x.shape

    def unary(self, x):
        names = ["Neg", "Abs", "Relu"]
        if self.dtype.startswith("f"):
            names += ["Tanh", "Sigmoid", "Gelu", "HardSwish", "LeakyRelu", "Erf"]
        return f"{self.pick(names)}({x.name})", x.shape

    def binary(self, x):
        operands = self.random.sample([x.name, self.partner(x)], 2)
        # Two related floats could cancel, and leave only their rounding errors to compare.
        may_cancel = len(self.used) > 1 and self.dtype.startswith("f")
        name = self.pick(["Mul", "Max", "Min"] + ["Add", "Add", "Sub"] * (not may_cancel))
        return f"{name}({', '.join(operands)})", x.shape

    def reduce(self, x):
        axes = self.random.sample(range(len(x.shape)), self.between(1, min(2, len(x.shape))))
        name, keeps = (
            self.pick(["Max", "Min", "Mean" if "f" in self.dtype else "Sum"]),
            self.chance(0.5),
        )
        shape = [
            1 if a in axes else size for a, size in enumerate(x.shape) if keeps or a not in axes
        ]
        return f"Reduce{name}({x.name}, {axes}, keepdims={int(keeps)})", shape

    def matmul(self, x):
        depth, width = x.shape[-1], self.pick(SIZES)
        batch = [self.pick([size, 1]) for size in x.shape[:-2]] * self.chance(0.3)
        weights = self.weights([*batch, depth, width], depth).removeprefix(
            self.pick(["", "const "])
        )
        return f"MatMul({x.name}, {weights})", resized(x, -1, width)

    def quantized_matmul(self, x):
        if not x.exact:
            return None
        depth, width = x.shape[-1], self.pick(SIZES)
        levels = f"0.0078125, u8{{{self.between(100, 150)}}}"
        weights = f"const i8[{depth},{width}], const f32[{width}]~0.001..0.002, axis=1"
        left = f"DequantizeLinear(QuantizeLinear({x.name}, {levels}), {levels})"
        return f"MatMul({left}, DequantizeLinear({weights}))", resized(x, -1, width)

    def int4(self, x):
        depth, width = x.shape[-1], self.pick(SIZES)
        groups = -(-depth // 16)
        weights = f"const u8[{width},{groups},8], const f32[{width},{groups}]~0.02..0.05"
        call = (
            f"com.microsoft.MatMulNBits({x.name}, {weights}, K={depth}, N={width}, block_size=16)"
        )
        return call, resized(x, -1, width)

    def far_scales(self, x):
        """Each step stays within float32's range, though the weights times the scale need not."""
        before, weight = self.pick([(-25, 20), (22, -24), (0, 0)])
        depth, width = x.shape[-1], self.pick(SIZES)
        weights = f"const f32[{depth},{width}]~-0.3e{weight}..0.3e{weight}"
        product = f"MatMul(Mul({x.name}, 1.0e{before}), {weights})"
        scaled = f"Mul({product}, const f32[{width}]~0.5e{weight}..1.0e{weight})"
        return f"Mul({scaled}, 1.0e{-before - 2 * weight})", resized(x, -1, width)

    def gated(self, x):
        """An activation as exporters spell it."""
        c, near, y = self.scalar, self.or_near, self.or_near(x.name, f"Neg({x.name})")
        cube = f"Mul(Pow({y}, {c(near(3, 2))}), {c(near(0.044715, 0.05))})"
        curve = self.pick(
            [
                f"Erf(Div({y}, {c(near(1.4142135, 1.4, 2))}))",
                f"Tanh(Mul(Add({x.name}, {cube}), {c(near(0.7978846, 0.8))}))",
            ]
        )
        forms = [
            f"Mul(Mul({x.name}, {c(near(0.5, 0.51, 1))}), Add({curve}, {c(near(1, 1.01))}))",
            f"Mul({x.name}, Sigmoid({y}))",
            f"Mul(HardSigmoid({y}, alpha={near(0.1666667, 0.2)}, beta={near(0.5, 0.6)}), {x.name})",
        ]
        return self.pick(forms), x.shape

    def spelled_norm(self, x):
        last, c = len(x.shape) - 1, self.scalar
        if x.shape[last] < 7:
            return None
        y = self.named(f"Add({x.name}, {self.fresh(x.shape)})")
        if self.chance(0.6):
            mean = f"ReduceMean({self.or_near(y, x.name)}, [{last}])"
            centred = self.named(f"Sub({y}, {mean})")
        else:
            centred = y
        squares = f"Pow({self.or_near(centred, y)}, {c(2)})"
        variance = f"ReduceMean({squares}, {self.or_near([last], [0], sorted({0, last}))})"
        deviation = self.or_near(
            f"Sqrt(Add({variance}, {c(0.1)}))", f"Add(Sqrt({variance}), {c(0.1)})"
        )
        inverse = f"Div({c(self.or_near(1, 2))}, {deviation})"
        result = self.pick([f"Div({centred}, {deviation})", f"Mul({centred}, {inverse})"])
        for name in self.or_near(["Mul", "Add"], ["Add", "Mul"], ["Mul", "Mul"]):
            result = f"{name}({result}, {self.fresh(self.or_near(x.shape[last:], x.shape, [1]))})"
        return result, x.shape

    def attention(self, x):
        if len(x.shape) not in (3, 4):
            return None
        c, keys, width = self.scalar, self.pick(SIZES), self.pick(SIZES)

        def operand(size):
            shape = [*(self.or_near(n, 1) for n in x.shape[:-2]), keys, size]
            tensor = Tensor(self.fresh(shape, False), shape, True)
            return self.spike(tensor)[0] if self.wild and self.chance(0.3) else tensor.name

        order = [0, 1, 3, 2] if len(x.shape) == 4 else [0, 2, 1]
        q = f"Tanh({x.name})" if self.wild else x.name  # Huge scores magnify any rounding.
        scores = f"Mul(MatMul({q}, Transpose({operand(x.shape[-1])}, perm={order})), {c(0.3)})"
        for step in self.random.choices("bbwwwcs", k=self.between(0, 3)):
            grid = [self.pick([1, x.shape[-2]]), keys]
            fill = c(self.pick(["-6e4", "-2"] + ["-inf"] * self.wild))
            choices = ", ".join(self.random.sample([scores, fill], 2))
            scores = {
                "b": f"Add({scores}, {self.fresh(grid)})",
                "w": f"Where(Less(f32{grid}, 0.0), {choices})",
                "c": f"Mul(Tanh(Div({scores}, {c(2)})), {c(self.or_near(2, 3, -2))})",
                "s": f"Mul({scores}, {c(0.5)})",
            }[step]
        weights = self.named(f"{self.or_near('Softmax', 'Tanh')}({scores})")
        if self.chance(0.2):
            weights = self.named(f"Softmax({scores}, axis=-2)")
        if self.chance(0.4):
            weights = f"Where(IsNaN({weights}), {c(self.or_near(0, 1))}, {weights})"
        return f"MatMul({weights}, {operand(width)})", resized(x, -1, width)

    def window(self, x):
        """Attributes, the kernel's sizes and the output's."""
        kernel, strides, pads, sizes = [], [], [], []
        for size in x.shape[2:]:
            kernel.append(self.between(1, 3))
            strides.append(self.pick([1, 1, 2]))
            pads.append(self.between(0, kernel[-1] - 1))
            sizes.append(max((size + 2 * pads[-1] - kernel[-1]) // strides[-1] + 1, 0))
        return f"kernel_shape={kernel}, strides={strides}, pads={pads * 2}", kernel, sizes

    def conv(self, x):
        if len(x.shape) < 3:
            return None
        attributes, kernel, sizes = self.window(x)
        groups = self.pick([1, self.pick([g for g in range(1, 34) if x.shape[1] % g == 0])])
        inputs, outputs = x.shape[1] // groups, groups * self.pick([1, self.pick(SIZES)])
        weights = self.weights([outputs, inputs, *kernel], inputs * math.prod(kernel))
        bias = f"{self.fresh([outputs], True)}, " * self.chance(0.5)
        call = f"Conv({x.name}, {weights}, {bias}{attributes}, group={groups})"
        return call, [x.shape[0], outputs, *sizes]

    def pool(self, x):
        if len(x.shape) < 3:
            return None
        attributes, _, sizes = self.window(x)
        return f"{self.pick(['Max', 'Average'])}Pool({x.name}, {attributes})", x.shape[:2] + sizes

    def norm(self, x):
        # Noise keeps the variance well away from zero.
        noisy = f"Add({x.name}, {self.fresh(x.shape)})"
        calls = [f"Softmax({x.name}, axis={self.axis(x)})"]
        if x.shape[-1] >= 7:
            calls.append(f"LayerNormalization({noisy}, {self.fresh(x.shape[-1:])})")
        if len(x.shape) >= 3:
            scale, bias, mean = (self.fresh(x.shape[1:2], True) for _ in range(3))
            calls.append(f"BatchNormalization({x.name}, {scale}, {bias}, {mean}, {mean}~0.5..2)")
            if math.prod(x.shape[2:]) >= 7:
                groups = self.pick([g for g in range(1, 34) if x.shape[1] % g == 0])
                calls.append(f"GroupNormalization({noisy}, {scale}, {bias}, num_groups={groups})")
        return self.pick(calls), x.shape

    def resize(self, x):
        axis, mode = self.axis(x), self.pick(["nearest", "linear"])
        call = f"Resize({x.name}, _, [2.0], axes=[{axis}], mode={mode})"
        return call, resized(x, axis, 2 * x.shape[axis])


def resized(x, axis, size):
    shape = list(x.shape)
    shape[axis] = size
    return shape
