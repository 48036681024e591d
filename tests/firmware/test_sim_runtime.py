"""firmware/sim's library routines, against NumPy and Python."""

import numpy as np

from support.xtensa import run


def apply(folder, result, operand, expressions, pairs):
    """Each C expression of `a` and `b`, for each pair, as a row per expression."""
    sends = "".join(f"SEND(({result})({expression}));" for expression in expressions)
    program = f"""
        {operand} pair[2];
        int main(void) {{
            for (size_t got = 0, n; (n = sim_read((char *)pair + got, sizeof pair - got));)
                if ((got += n) == sizeof pair) {{
                    {operand} a = pair[0], b = pair[1];
                    {sends}
                    got = 0;
                }}
        }}
    """
    output = run(folder, program, stdin=pairs.tobytes()).stdout
    dtype = result.removesuffix("_t").replace("float", "float32")
    return np.frombuffer(output, dtype).reshape(len(pairs), len(expressions)).T


def wide_integers(count):
    random = np.random.default_rng(0)
    values = random.integers(0, 2**64, (count, 2), np.uint64)
    values >>= random.integers(0, 64, values.shape, np.uint64)
    values[::3] = ~values[::3]
    return values | np.array([0, 1], np.uint64)


def test_float_division_and_square_root_round_correctly(tmp_path):
    random = np.random.default_rng(0)
    edges = np.array(
        [0, -0.0, 1, -1, 2, 3, 1e-45, 4e-45, 1.17549435e-38, 3.4028235e38, np.inf, np.nan]
    )
    grid = np.stack(np.meshgrid(edges, edges), -1).reshape(-1, 2).astype(np.float32)
    any_bits = random.integers(0, 2**32, (20000, 2), np.uint32)
    tiny = np.stack([any_bits[:2000, 0] >> 8, any_bits[:2000, 1] & 0x03000000 | 0x40000000], -1)
    pairs = np.concatenate([grid, any_bits.view(np.float32), tiny.view(np.float32)])
    found = apply(tmp_path, "float", "float", ["a / b", "sqrtf(a)"], pairs)
    with np.errstate(all="ignore"):
        expected = np.stack([pairs[:, 0] / pairs[:, 1], np.sqrt(pairs[:, 0])])
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_64_bit_division_and_shifts(tmp_path):
    pairs = wide_integers(3000)
    names = ["__ashldi3", "__lshrdi3", "__ashrdi3"]
    shifts = [f"({{ uint64_t {name}(uint64_t, int); {name}(a, b >> 1 & 63); }})" for name in names]
    signed = ["(int64_t)a / (int64_t)b", "(int64_t)a % (int64_t)b"]
    found = apply(tmp_path, "uint64_t", "uint64_t", ["a / b", "a % b", *signed, *shifts], pairs)
    (a, b), (x, y) = pairs.T, pairs.view(np.int64).T
    count = b >> 1 & 63
    quotient = (x - np.fmod(x, y)) // y
    expected = [
        a // b,
        a % b,
        quotient,
        np.fmod(x, y),
        a << count,
        a >> count,
        x >> count.view(np.int64),
    ]
    np.testing.assert_array_equal(found, [each.view(np.uint64) for each in expected])


def test_conversions_between_floats_and_64_bits(tmp_path):
    pairs = wide_integers(3000)
    floats = apply(tmp_path, "float", "uint64_t", ["a", "(int64_t)b"], pairs)
    np.testing.assert_array_equal(floats[0], pairs[:, 0].astype(np.float32))
    np.testing.assert_array_equal(floats[1], pairs[:, 1].view(np.int64).astype(np.float32))
    floats = np.ascontiguousarray(floats.T * np.float32(0.3))
    whole = apply(tmp_path, "int64_t", "float", ["(uint64_t)a", "b"], floats)
    np.testing.assert_array_equal(whole.T, floats.astype(np.int64))


def test_memory_functions_at_every_alignment_and_overlap(tmp_path):
    program = """
        uint8_t area[64] ALIGNED;
        int main(void) {
            for (int to = 0; to < 9; to++)
                for (int from = 0; from < 9; from++)
                    for (int size = 0; size < 36; size++) {
                        for (int i = 0; i < 64; i++) area[i] = i;
                        memmove(area + to, area + from, size);
                        sim_write(area, 64);
                        memset(area + from, 0x180 + to, size);
                        sim_write(area, 64);
                        int order = memcmp(area + to, area + from, size);
                        SEND((uint8_t)(1 + (order > 0) - (order < 0)));
                    }
            area[40] = 0;
            return strlen((char *)area + 1);
        }
    """
    expected = bytearray()
    for to, start, size in np.ndindex(9, 9, 36):
        area = bytearray(range(64))
        area[to : to + size] = area[start : start + size]
        expected += area
        area[start : start + size] = [0x80 + to] * size
        left, right = area[to : to + size], area[start : start + size]
        expected += area + bytes([1 + (left > right) - (left < right)])
    result = run(tmp_path, program)
    assert result.stdout == expected
    assert result.exit_code == 39
