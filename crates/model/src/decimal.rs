//! Exact arithmetic on the decimal numbers in quantities and durations.

/// An unsigned number such as `12`, `1.5` or `.5`, held as digits so that nothing is rounded early.
pub(crate) struct Decimal<'a> {
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Decimal<'a> {
    /// Takes the number at the start of `text`, and returns it with the rest.
    pub(crate) fn split(text: &'a str) -> Option<(Self, &'a str)> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
        (whole.len() + fraction.len() > 0).then_some((Self { whole, fraction }, rest))
    }

    /// `self × factor × 10^exponent`, rounded up and saturating.
    pub(crate) fn scaled(&self, factor: u64, exponent: i32) -> u128 {
        let factor = u128::from(factor);
        let digits = [self.whole.as_bytes(), self.fraction.as_bytes()].concat();
        let point = self.whole.len() as i64 + i64::from(exponent);
        let (whole, fraction) = digits.split_at(point.clamp(0, digits.len() as i64) as usize);
        // Beyond 40 zeros on either side, the result has saturated or is below one.
        let zeros = |count: i64| std::iter::repeat_n(&b'0', count.clamp(0, 40) as usize);
        let value = |digit: &u8| u128::from(digit - b'0');

        let whole = (whole.iter().chain(zeros(point - digits.len() as i64)))
            .fold(0, |sum: u128, digit| sum.saturating_mul(10).saturating_add(value(digit)));
        let carry = (fraction.iter().rev().chain(zeros(-point)))
            .fold(0, |carry: u128, digit| (value(digit) * factor + carry).div_ceil(10));
        whole.saturating_mul(factor).saturating_add(carry)
    }
}
