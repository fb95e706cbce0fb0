// The arithmetic that a CPU does in double precision, here in integers. A shader gets the
// functions that it calls. An empty line ends each.

fn whole_power(base: i32, exponent: i32) -> i32 {
  // Only 1 and -1 have negative powers that do not round to 0.
  if (exponent < 0 && abs(base) != 1) { return 0; }
  var result = 1;
  var square = base;
  for (var bits = select(exponent, exponent & 1, exponent < 0); bits > 0; bits >>= 1u) {
    result *= select(1, square, (bits & 1) == 1);
    square *= square;
  }
  return result;
}

fn small_power(base: f32, exponent: f32) -> f32 {
  var result = 1.0;
  var square = base;
  for (var bits = i32(min(abs(exponent), 64.0)); bits > 0; bits >>= 1u) {
    result *= select(1.0, square, (bits & 1) == 1);
    square *= square;
  }
  return select(result, 1.0 / result, exponent < 0.0);
}

fn floor_divide(a: i32, b: i32) -> i32 {
  if (b == 0) { return 0; }
  let quotient = a / b;
  return quotient - i32(quotient * b != a && (a ^ b) < 0);
}

fn remainder(a: f32, b: f32) -> f32 {
  // Of positive, finite numbers: a long division of the mantissas, a byte at a time.
  if (a < b) { return a; }
  let top = frexp(a);
  let bottom = frexp(b);
  let divisor = u32(bottom.fract * 0x1p24);
  var rest = u32(top.fract * 0x1p24) % divisor;
  for (var left = min(top.exp - bottom.exp, 280); left > 0; left -= 8) {
    rest = (rest << u32(min(left, 8))) % divisor;
  }
  return ldexp(f32(rest) * 0x1p-24, bottom.exp);
}

fn part_of_turn(angle: f32) -> vec2u {
  // As Payne and Hanek do: the mantissa times those 96 bits of 2 / pi that give no whole turns.
  var digits = array(0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu);
  let bits = bitcast<u32>(angle);
  let mantissa = (bits & 0x7FFFFFu) | 0x800000u;
  let start = clamp(bits >> 23u, 120u, 254u) - 120u;
  let word = start / 32u;
  let shift = start % 32u;
  let high = (digits[word] << shift) | ((digits[word + 1u] >> 1u) >> (31u - shift));
  let low = (digits[word + 1u] << shift) | ((digits[word + 2u] >> 1u) >> (31u - shift));
  let lowest = (digits[word + 2u] << shift) | ((digits[word + 3u] >> 1u) >> (31u - shift));
  let last = mantissa * low + u32(f32(mantissa) * f32(lowest) * 0x1p-32);
  let a = vec2(mantissa >> 16u, mantissa & 0xFFFFu);
  let b = vec2(low >> 16u, low & 0xFFFFu);
  let middle = a.y * b.x + ((a.y * b.y) >> 16u);
  let carry = a.x * b.x + (middle >> 16u) + ((a.x * b.y + (middle & 0xFFFFu)) >> 16u);
  return vec2(mantissa * high + carry + u32(last < mantissa * low), last);
}

fn quadrant_of(angle: f32) -> i32 {
  return select(i32((part_of_turn(angle).x + 0x20000000u) >> 30u), 0, angle < 0.75);
}

fn angle_in_quadrant(angle: f32) -> f32 {
  let bits = bitcast<u32>(angle);
  if (bits >= 0x7F800000u) { return bitcast<f32>(bits | 0x400000u); }
  let turn = part_of_turn(angle);
  let rest = f32(bitcast<i32>(turn.x << 2u) >> 2u) + f32(turn.y) * 0x1p-32;
  return select(rest * (6.283185307179586 * 0x1p-32), angle, angle < 0.75);
}
