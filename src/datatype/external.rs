//! MPI's `external32`: the form of packed data that is the same on every machine.
#![forbid(unsafe_code)]

use rustc_apfloat::{Float, FloatConvert, ieee};

use super::element::{Class, Number};
use super::{Contents, Datatype, Element, Source, Target};
use crate::base::{Error, ErrorKind, Result};

/// How much of each stream is in hand at once.
const WINDOW_BYTES: usize = 32 << 10;

impl Element {
    /// How it holds each of its numbers, and their length in `external32`. It must not be a pair.
    fn numbers(self) -> (Number, usize) {
        match (self, self.class()) {
            (Self::Long, _) => (Number::I64, 4),
            (Self::UnsignedLong, _) => (Number::U64, 4),
            (Self::WideChar, _) => (Number::U32, 2),
            (
                _,
                Class::Integer(number)
                | Class::Real(number)
                | Class::Complex(number)
                | Class::Logical(number),
            ) => (number, number.bytes()),
            _ => (Number::U8, 1),
        }
    }

    pub(super) fn external_size(self) -> usize {
        let (number, bytes) = self.numbers();
        self.size() / number.bytes() * bytes
    }
}

impl Datatype {
    /// The bytes of one item in `external32`, which are never more than its [`size`](Self::size).
    pub fn external_size(&self) -> usize {
        self.map().external_size
    }

    /// Writes `items` of this type in `external32`. They must fit. A value that is too large for it is an error.
    pub fn pack_external(&self, items: &Source, into: &Target) -> Result<()> {
        let mut streams = Streams::new(items, into);
        self.runs(items.bytes() / self.size().max(1), &mut |element, count| {
            let (number, bytes) = element.numbers();
            (0..count * element.size() / number.bytes()).try_for_each(|_| {
                let native = streams.read(number.bytes(), NATIVE);
                let external = if number == Number::Extended { to_quad(native) } else { native };
                if bytes < number.bytes() && widen(external, number, bytes) != native {
                    let message = format!(
                        "an {} is {native:#x}, but external32 gives it {bytes} bytes",
                        element.name()
                    );
                    return Err(Error::new(ErrorKind::Argument, message));
                }
                streams.write(external, bytes, Endian::Big);
                Ok(())
            })
        })
    }

    /// Fills `items` of this type from `external32`, of which there must be enough.
    pub fn unpack_external(&self, from: &Source, items: &Target) -> Result<()> {
        let mut streams = Streams::new(from, items);
        self.runs(items.bytes() / self.size().max(1), &mut |element, count| {
            let (number, bytes) = element.numbers();
            for _ in 0..count * element.size() / number.bytes() {
                let external = streams.read(bytes, Endian::Big);
                let native = match number {
                    Number::Extended => from_quad(external),
                    _ => widen(external, number, bytes),
                };
                streams.write(native, number.bytes(), NATIVE);
            }
            Ok(())
        })
    }

    /// Visits the elements of `count` items in order, those of one type together.
    fn runs(&self, count: usize, visit: &mut impl FnMut(Element, usize) -> Result<()>) -> Result<()> {
        if count == 0 || self.size() == 0 {
            return Ok(());
        }
        match (self.uniform_element(), self.contents()) {
            (Some(element), _) => {
                let mut elements = 0..count * self.size() / element.size();
                match element.pair() {
                    Some((value, index)) => elements.try_for_each(|_| visit(value, 1).and(visit(index, 1))),
                    None => visit(element, elements.len()),
                }
            }
            (None, Contents::Struct { lengths, types, .. }) => (0..count).try_for_each(|_| {
                types.iter().zip(lengths).try_for_each(|(part, &length)| part.runs(length, visit))
            }),
            (None, contents) => {
                let part = &contents.types()[0];
                part.runs(count * self.size() / part.size(), visit)
            }
        }
    }
}

/// The `number` that the low `bytes` of `bits` stand for.
fn widen(bits: u128, number: Number, bytes: usize) -> u128 {
    let spare = 128 - 8 * bytes as u32;
    match number {
        Number::I64 => (((bits << spare).cast_signed() >> spare) as u64).into(),
        _ => bits << spare >> spare,
    }
}

/// C's `long double`. `external32` has it in quadruple precision.
type Extended = cfg_select! {
    target_arch = "x86_64" => ieee::X87DoubleExtended,
    _ => ieee::Quad,
};

fn to_quad(bits: u128) -> u128 {
    // The padding of an x87 number may hold anything.
    let value = Extended::from_bits(bits & u128::MAX >> (128 - Extended::BITS));
    FloatConvert::<ieee::Quad>::convert(value, &mut false).value.to_bits()
}

fn from_quad(bits: u128) -> u128 {
    FloatConvert::<Extended>::convert(ieee::Quad::from_bits(bits), &mut false).value.to_bits()
}

#[derive(Clone, Copy)]
enum Endian {
    Big,
    Little,
}

const NATIVE: Endian = if cfg!(target_endian = "big") { Endian::Big } else { Endian::Little };

/// Numbers from one stream and to another, through a window on each.
struct Streams<'a> {
    from: &'a Source,
    /// Where `input` starts in its stream, and how much of it is used up.
    read: (usize, usize),
    input: Vec<u8>,
    into: &'a Target,
    written: usize,
    output: Vec<u8>,
}

impl<'a> Streams<'a> {
    fn new(from: &'a Source, into: &'a Target) -> Self {
        Self { from, read: (0, 0), input: Vec::new(), into, written: 0, output: Vec::new() }
    }

    fn read(&mut self, bytes: usize, order: Endian) -> u128 {
        let (start, used) = &mut self.read;
        if *used + bytes > self.input.len() {
            *start += std::mem::take(used);
            self.input = self.from.part(*start, WINDOW_BYTES.min(self.from.bytes() - *start)).to_vec();
        }
        let digits = self.input[*used..][..bytes].iter();
        *used += bytes;
        let append = |bits, &digit| bits << 8 | u128::from(digit);
        match order {
            Endian::Big => digits.fold(0, append),
            Endian::Little => digits.rfold(0, append),
        }
    }

    fn write(&mut self, bits: u128, bytes: usize, order: Endian) {
        match order {
            Endian::Big => self.output.extend_from_slice(&bits.to_be_bytes()[16 - bytes..]),
            Endian::Little => self.output.extend_from_slice(&bits.to_le_bytes()[..bytes]),
        }
        if self.output.len() >= WINDOW_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.into.unpack(self.written, &self.output);
        self.written += self.output.len();
        self.output.clear();
    }
}

impl Drop for Streams<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
