//! The predefined types of C, C++ and Fortran: their names, sizes, and what arithmetic they have.
#![forbid(unsafe_code)]

/// How an element holds a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    F128,
    /// C's `long double`.
    Extended,
}

impl Number {
    pub(super) const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::F128 | Self::Extended => 16,
        }
    }
}

/// The standard's groups of types, which decide the reductions that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Integer(Number),
    Real(Number),
    Complex(Number),
    Logical(Number),
    Byte,
    /// Bytes with no arithmetic.
    Opaque(usize),
    /// A value and its index, laid out as a C struct.
    Pair(Element, Element),
}

const C_CHAR: Number = if std::ffi::c_char::MIN == 0 { Number::U8 } else { Number::I8 };

macro_rules! elements {
    ($($variant:ident $name:literal $class:expr;)*) => {
        /// A predefined type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Element {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Element {
            /// Every one, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that MPI gives it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(super) const fn class(self) -> Class {
                use {Class::*, Number::*};
                match self { $(Self::$variant => $class,)* }
            }
        }
    };
}

elements! {
    Byte "MPI_BYTE" Byte;
    Packed "MPI_PACKED" Opaque(1);
    Char "MPI_CHAR" Integer(C_CHAR);
    WideChar "MPI_WCHAR" Opaque(4);
    SignedChar "MPI_SIGNED_CHAR" Integer(I8);
    UnsignedChar "MPI_UNSIGNED_CHAR" Integer(U8);
    Short "MPI_SHORT" Integer(I16);
    UnsignedShort "MPI_UNSIGNED_SHORT" Integer(U16);
    Int "MPI_INT" Integer(I32);
    Unsigned "MPI_UNSIGNED" Integer(U32);
    Long "MPI_LONG" Integer(I64);
    UnsignedLong "MPI_UNSIGNED_LONG" Integer(U64);
    LongLong "MPI_LONG_LONG_INT" Integer(I64);
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" Integer(U64);
    Int8 "MPI_INT8_T" Integer(I8);
    Int16 "MPI_INT16_T" Integer(I16);
    Int32 "MPI_INT32_T" Integer(I32);
    Int64 "MPI_INT64_T" Integer(I64);
    Uint8 "MPI_UINT8_T" Integer(U8);
    Uint16 "MPI_UINT16_T" Integer(U16);
    Uint32 "MPI_UINT32_T" Integer(U32);
    Uint64 "MPI_UINT64_T" Integer(U64);
    Aint "MPI_AINT" Integer(I64);
    Count "MPI_COUNT" Integer(I64);
    Offset "MPI_OFFSET" Integer(I64);
    Float "MPI_FLOAT" Real(F32);
    Double "MPI_DOUBLE" Real(F64);
    LongDouble "MPI_LONG_DOUBLE" Real(Extended);
    CBool "MPI_C_BOOL" Logical(U8);
    CFloatComplex "MPI_C_FLOAT_COMPLEX" Complex(F32);
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" Complex(F64);
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Complex(Extended);
    CxxBool "MPI_CXX_BOOL" Logical(U8);
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" Complex(F32);
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" Complex(F64);
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex(Extended);
    Character "MPI_CHARACTER" Opaque(1);
    Logical "MPI_LOGICAL" Logical(I32);
    Integer "MPI_INTEGER" Integer(I32);
    Real "MPI_REAL" Real(F32);
    DoublePrecision "MPI_DOUBLE_PRECISION" Real(F64);
    Complex "MPI_COMPLEX" Complex(F32);
    DoubleComplex "MPI_DOUBLE_COMPLEX" Complex(F64);
    Logical1 "MPI_LOGICAL1" Logical(I8);
    Logical2 "MPI_LOGICAL2" Logical(I16);
    Logical4 "MPI_LOGICAL4" Logical(I32);
    Logical8 "MPI_LOGICAL8" Logical(I64);
    Logical16 "MPI_LOGICAL16" Logical(I128);
    Integer1 "MPI_INTEGER1" Integer(I8);
    Integer2 "MPI_INTEGER2" Integer(I16);
    Integer4 "MPI_INTEGER4" Integer(I32);
    Integer8 "MPI_INTEGER8" Integer(I64);
    Integer16 "MPI_INTEGER16" Integer(I128);
    Real2 "MPI_REAL2" Real(F16);
    Real4 "MPI_REAL4" Real(F32);
    Real8 "MPI_REAL8" Real(F64);
    Real16 "MPI_REAL16" Real(F128);
    Complex4 "MPI_COMPLEX4" Complex(F16);
    Complex8 "MPI_COMPLEX8" Complex(F32);
    Complex16 "MPI_COMPLEX16" Complex(F64);
    Complex32 "MPI_COMPLEX32" Complex(F128);
    FloatInt "MPI_FLOAT_INT" Pair(Self::Float, Self::Int);
    DoubleInt "MPI_DOUBLE_INT" Pair(Self::Double, Self::Int);
    LongInt "MPI_LONG_INT" Pair(Self::Long, Self::Int);
    TwoInt "MPI_2INT" Pair(Self::Int, Self::Int);
    ShortInt "MPI_SHORT_INT" Pair(Self::Short, Self::Int);
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Pair(Self::LongDouble, Self::Int);
    TwoReal "MPI_2REAL" Pair(Self::Real, Self::Real);
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" Pair(Self::DoublePrecision, Self::DoublePrecision);
    TwoInteger "MPI_2INTEGER" Pair(Self::Integer, Self::Integer);
}

impl Element {
    /// The bytes of its data, without a pair's padding.
    pub const fn size(self) -> usize {
        match self.class() {
            Class::Integer(number) | Class::Real(number) | Class::Logical(number) => number.bytes(),
            Class::Complex(part) => 2 * part.bytes(),
            Class::Byte => 1,
            Class::Opaque(bytes) => bytes,
            Class::Pair(value, index) => value.size() + index.size(),
        }
    }

    /// The alignment that a C compiler gives it.
    pub const fn alignment(self) -> usize {
        match self.class() {
            Class::Complex(part) => part.bytes(),
            Class::Pair(value, index) if value.size() > index.size() => value.size(),
            Class::Pair(_, index) => index.size(),
            _ => self.size(),
        }
    }

    /// The distance from each to the next in an array.
    pub const fn extent(self) -> usize {
        self.size().next_multiple_of(self.alignment())
    }

    /// Whether equal values have equal bits, so that a compare-and-swap applies.
    pub const fn is_discrete(self) -> bool {
        matches!(self.class(), Class::Integer(_) | Class::Logical(_) | Class::Byte)
    }

    /// The types of the value and the index, if it is a pair.
    pub const fn pair(self) -> Option<(Self, Self)> {
        match self.class() {
            Class::Pair(value, index) => Some((value, index)),
            _ => None,
        }
    }
}
