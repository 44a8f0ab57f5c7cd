//! Random numbers that are the same in every build, since ranks that map alone must agree.

/// A wyrand generator.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    #[inline]
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0xa076_1d64_78bd_642f);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0xe703_7ed1_a0b4_28db);
        (product >> 64) as u64 ^ product as u64
    }

    /// A number below `bound`, which is below 2^32.
    #[inline]
    pub fn below(&mut self, bound: usize) -> usize {
        (((self.next() >> 32) * bound as u64) >> 32) as usize
    }

    /// Close to `-log2(u)` for a uniform `u`, read off a float's bits: libraries differ in their logarithms.
    #[inline]
    pub fn exponential(&mut self) -> f32 {
        let uniform = ((self.next() >> 40) + 1) as f32;
        151.0 - uniform.to_bits() as f32 / (1 << 23) as f32
    }
}
