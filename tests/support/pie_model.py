"""PIE as the manual describes it, on Python's integers: a second opinion for the simulator.

It shares nothing with the simulator's core: registers are packed bit strings, and an instruction's
meaning is read from the parts of its mnemonic.
"""

import operator
import re
from copy import deepcopy
from dataclasses import dataclass

LANE_WISE = {"vadds": operator.add, "vsubs": operator.sub, "vmax": max, "vmin": min}
LOGIC = {"andq": operator.and_, "orq": operator.or_, "xorq": operator.xor}


@dataclass
class State:
    q: list
    a: list
    f: list
    memory: int  # 0 is its first byte's address
    qacc: int
    accx: int
    ua_state: int
    sar: int
    sar_byte: int


def lanes(bits, width, signed=True, total=128):
    values = [bits >> start & (1 << width) - 1 for start in range(0, total, width)]
    return [value - (value >> width - 1 << width) if signed else value for value in values]


def pack(values, width):
    return sum(value % (1 << width) << index * width for index, value in enumerate(values))


def clamp(value, width, signed=True):
    least = -(1 << width - 1) if signed else 0
    return min(max(value, least), least + (1 << width) - 1)


def replaced(bits, start, width, value):
    return bits & ~((1 << width) - 1 << start) | value % (1 << width) << start


def step(old, mnemonic, operands):
    """The state after one instruction, whose operands are register numbers and immediates."""
    return _Step(old, mnemonic.removeprefix("ee.")).run(list(operands))


class _Step:
    def __init__(self, old, mnemonic):
        self.old, self.new, self.mnemonic = old, deepcopy(old), mnemonic
        self.name = mnemonic.split(".")[0]
        kind = re.search(r"\.([su]?)(8|16|32|64|128)\b", mnemonic)
        self.signed, self.width = (kind[1] != "u", int(kind[2])) if kind else (True, 128)

    def read(self, address, width):
        return self.old.memory >> address // (width // 8) * width & (1 << width) - 1

    def write(self, address, width, value):
        self.new.memory = replaced(self.new.memory, address // (width // 8) * width, width, value)

    def lanes(self, register):
        return lanes(self.old.q[register], self.width, self.signed)

    def window(self, low, high):
        return (self.old.q[high] << 128 | self.old.q[low]) >> 8 * self.old.sar_byte & 2**128 - 1

    def run(self, operands):
        fused = re.search(r"\.(ld|st|ldbc)\.(ip|xp|incp)(\.qup)?$", self.mnemonic)
        if fused and self.name != "srcq":
            return self.run_fused(operands, *fused.groups())
        if self.mnemonic.endswith((".ip", ".xp")):
            *operands, pointer, advance = operands
            self.new.a[pointer] += advance if self.mnemonic.endswith("ip") else self.old.a[advance]
            operands.append(pointer)
        self.compute(*operands) or self.access(*operands) or self.move(*operands)
        return self.new

    def run_fused(self, operands, access, mode, realigns):
        data, pointer, *rest = operands
        address, width = self.old.a[pointer], self.width if access == "ldbc" else 128
        advance = width // 8 if mode == "incp" else rest.pop(0)
        self.new.a[pointer] += self.old.a[advance] if mode == "xp" else advance
        if realigns or self.name == "src":
            *rest, low, high = rest
            self.new.q[low] = self.window(low, high)
        if rest:
            self.compute(*rest)
        if access == "st":
            self.write(address, 128, self.old.q[data])
        else:
            self.new.q[data] = pack([self.read(address, width)] * (128 // width), width)
        return self.new

    def compute(self, *operands):
        old, width, signed = self.old, self.width, self.signed
        if self.name in ("vmulas", "vsmulas"):
            x, y = self.lanes(operands[0]), self.lanes(operands[1])
            y = [y[operands[2]]] * len(y) if self.name == "vsmulas" else y
            products = list(map(operator.mul, x, y, strict=True))
            if "accx" in self.mnemonic:
                total = lanes(old.accx, 40, signed, 40)[0] + sum(products)
                self.new.accx = clamp(total, 40, signed) % 2**40
            else:
                wide = width * 5 // 2
                totals = map(
                    operator.add, lanes(old.qacc, wide, signed, 320), products, strict=True
                )
                self.new.qacc = pack([clamp(total, wide, signed) for total in totals], wide)
            return True
        result = self.lane_results(*operands[1:]) if self.name != "vrelu" else self.leak(*operands)
        if result is not None:
            if self.name == "cmul":
                start = operands[3] % 2 * 4
                result = [
                    *self.lanes(operands[0])[:start],
                    *result[start : start + 4],
                    *self.lanes(operands[0])[start + 4 :],
                ]
            self.new.q[operands[0]] = pack(result, width)
        return result is not None

    def leak(self, register, slope, shift, slopes=None):
        slopes = slopes or lanes(self.old.a[slope], self.width)[:1] * (128 // self.width)
        shift = self.old.a[shift] % (32 if self.width == 8 else 64)
        pairs = zip(self.lanes(register), slopes, strict=True)
        return [x if x > 0 else x * slope >> shift for x, slope in pairs]

    def lane_results(self, *sources):
        name, sar = self.name, self.old.sar
        if name in LANE_WISE:
            exact = map(LANE_WISE[name], *map(self.lanes, sources), strict=True)
            return [clamp(value, self.width) for value in exact]
        if name in LOGIC:
            return list(map(LOGIC[name], *map(self.lanes, sources), strict=True))
        if name == "vcmp":
            test = getattr(operator, self.mnemonic.split(".")[1])
            return [-holds for holds in map(test, *map(self.lanes, sources), strict=True)]
        if name == "vmul":
            return [
                product >> sar
                for product in map(operator.mul, *map(self.lanes, sources), strict=True)
            ]
        if name == "cmul":
            x, y = (
                map(complex, each[::2], each[1::2], strict=True)
                for each in map(self.lanes, sources[:2])
            )
            products = [
                (a.conjugate() if sources[2] > 1 else a) * b for a, b in zip(x, y, strict=True)
            ]
            return [int(part) >> sar for z in products for part in (z.real, z.imag)]
        if name == "vprelu":
            return self.leak(sources[0], None, sources[2], self.lanes(sources[1]))
        one_input = {"notq": lambda x: ~x, "vsl": lambda x: x << sar, "vsr": lambda x: x >> sar}
        return list(map(one_input[name], self.lanes(*sources))) if name in one_input else None

    def widen(self, bits):
        self.new.qacc = pack(lanes(bits, self.width, self.signed), self.width * 5 // 2)

    def access(self, *operands):
        old, new, name, width = self.old, self.new, self.name, self.width
        if not re.match("v?(ld|st)", name):
            return False
        if name in ("ldxq", "stxq"):
            data, indices, base, lane, index = operands
            address = old.a[base] + 4 * lanes(old.q[indices], 16, False)[index]
            if name == "ldxq":
                new.q[data] = replaced(old.q[data], 32 * lane, 32, self.read(address, 32))
            else:
                self.write(address, 32, self.lanes(data)[lane])
            return True
        offset = 0
        if self.mnemonic.endswith(".qr"):
            *operands, offset = operands
        *data, pointer = operands
        address = old.a[pointer] + offset
        if state := re.search(r"\.(qacc|accx|ua_state)(_h)?(_l)?(\.h)?", self.mnemonic):
            start = 160 * bool(state[2]) + 128 * bool(state[4])
            slot, kept = (64, 40) if state[1] == "accx" else (width, width)
            bits = getattr(old, state[1])
            if name == "ld":
                setattr(new, state[1], replaced(bits, start, kept, self.read(address, slot)))
            else:
                self.write(address, slot, bits >> start)
        elif name == "ldqa":
            self.widen(self.read(address, 128))
        elif name == "vldbc":
            new.q[data[0]] = pack([self.read(address, width)] * (128 // width), width)
        elif name == "vldhbc":
            doubled = [x for x in lanes(self.read(address, 128), 16) for _ in range(2)]
            new.q[data[0]], new.q[data[1]] = pack(doubled[:8], 16), pack(doubled[8:], 16)
            new.a[pointer] += 16
        elif name == "ldf":
            for index, register in enumerate(reversed(data)):
                new.f[register] = self.read(address, width) >> 32 * index & 2**32 - 1
        elif name == "stf":
            self.write(address, width, pack([old.f[register] for register in data[::-1]], 32))
        elif "ld" in name:
            start = 64 * (".h." in self.mnemonic)
            new.q[data[0]] = replaced(old.q[data[0]], start, width, self.read(address, width))
            new.sar_byte = address % 16 if "usar" in self.mnemonic else old.sar_byte
        else:
            self.write(address, width, old.q[data[0]] >> 64 * (".h." in self.mnemonic))
        return True

    def move(self, *operands):
        old, new, width = self.old, self.new, self.width
        match self.name, *operands:
            case "zero", register:
                new.q[register] = 0
            case ("zero",):
                setattr(new, self.mnemonic.split(".")[1], 0)
            case "mv", target, source:
                new.q[target] = old.q[source]
            case "mov", source:
                self.widen(old.q[source])
            case "movi", vector, scalar, lane if self.mnemonic.endswith("a"):
                new.a[scalar] = self.lanes(vector)[lane]
            case "movi", vector, scalar, lane:
                new.q[vector] = replaced(old.q[vector], 32 * lane, 32, old.a[scalar])
            case "vzip" | "vunzip", low, high:
                x, y = self.lanes(low), self.lanes(high)
                zipped = [lane for pair in zip(x, y, strict=True) for lane in pair]
                both = zipped if self.name == "vzip" else (x + y)[::2] + (x + y)[1::2]
                new.q[high], new.q[low] = divmod(pack(both, width), 2**128)
            case "srcmb", target, shift, _:
                wide, count = width * 5 // 2, old.a[shift] % (32 if width == 8 else 64)
                shifted = [total >> count for total in lanes(old.qacc, wide, True, 320)]
                new.qacc = pack(shifted, wide)
                new.q[target] = pack([clamp(total, width) for total in shifted], width)
            case "srs", target, shift, _:
                shifted = lanes(old.accx, 40, True, 40)[0] >> old.a[shift] % 64
                new.accx, new.a[target] = shifted % 2**40, clamp(shifted, 32)
            case "src", target, low, high:
                new.q[target] = self.window(low, high)
                new.q[low] = old.q[high if "qup" in self.mnemonic else low]
            case "srcq", low, high, pointer:
                self.write(old.a[pointer], 128, self.window(low, high))
                new.a[pointer] += 16
            case "slci" | "srci" | "slcxxp" | "srcxxp", high, low, count, *advance:
                if advance:
                    new.a[count] += old.a[advance[0]]
                    count = old.a[count] % 16
                shift = operator.lshift if self.name[1] == "l" else operator.rshift
                both = shift(old.q[high] << 128 | old.q[low], 8 * count + 8) % 2**256
                new.q[high], new.q[low] = divmod(both, 2**128)
            case _:
                raise NotImplementedError(self.mnemonic)
