//! The hashes that order the names of an indexed directory.

const DEFAULT_SEED: [u32; 4] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Legacy = 0,
    HalfMd4 = 1,
    Tea = 2,
}

impl Algorithm {
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::Legacy, Self::HalfMd4, Self::Tea].get(usize::from(code)).copied()
    }
}

#[derive(Clone, Copy)]
pub struct Hasher {
    pub algorithm: Algorithm,
    seed: [u32; 4],
    /// Whether C's `char` was signed on the machine that made the volume.
    signed: bool,
}

impl Hasher {
    pub fn new(algorithm: Algorithm, seed: [u32; 4], signed: bool) -> Self {
        Self { algorithm, seed: if seed == [0; 4] { DEFAULT_SEED } else { seed }, signed }
    }

    /// What the index is ordered by. It is even.
    #[inline]
    pub fn hash(&self, name: &[u8]) -> u32 {
        self.digest(name).0
    }

    /// 62 bits that order a listing, of which the first 31 are those of the hash.
    pub fn position(&self, name: &[u8]) -> u64 {
        let (major, minor) = self.digest(name);
        let minor = minor.unwrap_or_else(|| tessera_journal::crc32c(self.seed[0], name));
        u64::from(major >> 1) << 31 | u64::from(minor >> 1)
    }

    /// The hash, and further bits if they tell apart the names that have it. TEA's do not, since
    /// each of its keys has three equivalents.
    fn digest(&self, name: &[u8]) -> (u32, Option<u32>) {
        let mut state = self.seed;
        let (major, minor) = match self.algorithm {
            Algorithm::Legacy => (self.legacy(name), None),
            Algorithm::HalfMd4 => {
                self.absorb(name, |words| half_md4(&mut state, words));
                (state[1], Some(state[2]))
            }
            Algorithm::Tea => {
                self.absorb(name, |words| tea(&mut state, words));
                (state[0], None)
            }
        };
        // Linux keeps the highest value to mark the end of a listing.
        ((major & !1).min(0xffff_fffc), minor)
    }

    fn widen(&self, byte: u8) -> u32 {
        if self.signed { byte as i8 as u32 } else { byte.into() }
    }

    /// Offers the name in pieces of `N` words, each padded with the length that was left.
    #[inline]
    fn absorb<const N: usize>(&self, name: &[u8], mut round: impl FnMut(&[u32; N])) {
        let mut left = name.len() as u32;
        for piece in name.chunks(4 * N) {
            let padding = left.wrapping_mul(0x0101_0101);
            let mut words = [padding; N];
            let (whole, rest) = piece.as_chunks();
            let gather = |bytes: &[u8]| {
                bytes.iter().fold(padding, |word, &byte| self.widen(byte).wrapping_add(word << 8))
            };
            for (word, bytes) in words.iter_mut().zip(whole) {
                let plain = u32::from_be_bytes(*bytes);
                *word = if plain & 0x8080_8080 == 0 { plain } else { gather(bytes) };
            }
            if let Some(word) = words.get_mut(whole.len()) {
                *word = gather(rest);
            }
            round(&words);
            left -= piece.len() as u32;
        }
    }

    fn legacy(&self, name: &[u8]) -> u32 {
        let step = |(last, older): (u32, u32), &byte: &u8| {
            let next = older.wrapping_add(last ^ self.widen(byte).wrapping_mul(7_152_373));
            (if next >> 31 == 0 { next } else { next - 0x7fff_ffff }, last)
        };
        name.iter().fold((0x12a3_fe2d, 0x37ab_e8f9), step).0 << 1
    }
}

/// MD4's three rounds (RFC 1320), over eight words instead of sixteen.
fn half_md4(state: &mut [u32; 4], words: &[u32; 8]) {
    #[inline(always)]
    fn round(
        [mut a, mut b, mut c, mut d]: [u32; 4],
        words: [u32; 8],
        constant: u32,
        shifts: [u32; 4],
        mix: impl Fn(u32, u32, u32) -> u32,
    ) -> [u32; 4] {
        for (step, word) in words.into_iter().enumerate() {
            let sum = a.wrapping_add(mix(b, c, d)).wrapping_add(word).wrapping_add(constant);
            (a, b, c, d) = (d, sum.rotate_left(shifts[step % 4]), b, c);
        }
        [a, b, c, d]
    }
    let [w0, w1, w2, w3, w4, w5, w6, w7] = *words;
    let next = round(*state, *words, 0, [3, 7, 11, 19], |x, y, z| x & y | !x & z);
    let order = [w1, w3, w5, w7, w0, w2, w4, w6];
    let next = round(next, order, 0x5a82_7999, [3, 5, 9, 13], |x, y, z| x & y | (x | y) & z);
    let order = [w3, w7, w2, w6, w1, w5, w0, w4];
    let next = round(next, order, 0x6ed9_eba1, [3, 9, 11, 15], |x, y, z| x ^ y ^ z);
    for (word, more) in state.iter_mut().zip(next) {
        *word = word.wrapping_add(more);
    }
}

/// Sixteen cycles of the Tiny Encryption Algorithm, keyed by the name.
fn tea(state: &mut [u32; 4], key: &[u32; 4]) {
    let (mut left, mut right, mut sum) = (state[0], state[1], 0u32);
    for _ in 0..16 {
        sum = sum.wrapping_add(0x9e37_79b9);
        let mix = |half: u32, first: u32, second: u32| {
            (half << 4).wrapping_add(first)
                ^ half.wrapping_add(sum)
                ^ (half >> 5).wrapping_add(second)
        };
        left = left.wrapping_add(mix(right, key[0], key[1]));
        right = right.wrapping_add(mix(left, key[2], key[3]));
    }
    state[0] = state[0].wrapping_add(left);
    state[1] = state[1].wrapping_add(right);
}
