//! Datatypes, and what can be asked of them: size, bounds, element counts and how they were made.
#![forbid(unsafe_code)]

use std::sync::{Arc, OnceLock};

use super::plan::Plan;
use super::span::Backing;
use super::{Distribution, Element, Order};

/// Where the elements of one item lie in memory. It is ready for use once made, and clones share their memory.
#[derive(Clone, Debug)]
pub struct Datatype {
    /// The size, if an array of items is its own packed stream; otherwise 0.
    dense_size: usize,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    Predefined(Element),
    Derived(Arc<Layout>),
}

/// The constructor that made a datatype, and its arguments.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each is the constructor of the same name, with its parameters")]
pub enum Contents {
    Named(Element),
    Dup {
        of: Datatype,
    },
    Contiguous {
        count: usize,
        of: Datatype,
    },
    Vector {
        count: usize,
        length: usize,
        stride: isize,
        of: Datatype,
    },
    Hvector {
        count: usize,
        length: usize,
        stride: isize,
        of: Datatype,
    },
    Indexed {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        of: Datatype,
    },
    Hindexed {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        of: Datatype,
    },
    IndexedBlock {
        length: usize,
        displacements: Vec<isize>,
        of: Datatype,
    },
    HindexedBlock {
        length: usize,
        displacements: Vec<isize>,
        of: Datatype,
    },
    Struct {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        types: Vec<Datatype>,
    },
    Subarray {
        sizes: Vec<usize>,
        subsizes: Vec<usize>,
        starts: Vec<usize>,
        order: Order,
        of: Datatype,
    },
    Darray {
        rank: usize,
        sizes: Vec<usize>,
        distributions: Vec<Distribution>,
        grid: Vec<usize>,
        order: Order,
        of: Datatype,
    },
    Resized {
        lower_bound: isize,
        extent: isize,
        of: Datatype,
    },
}

/// A lower and an upper bound, whose difference fits an `isize`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds {
    pub lower: isize,
    pub upper: isize,
}

/// All that follows from a type map, and all that a constructor needs of its parts.
#[derive(Clone, Debug)]
pub(super) struct Map {
    pub plan: Plan,
    /// Basic elements, with a pair as two.
    pub elements: usize,
    /// The length of the stream in `external32`.
    pub external_size: usize,
    /// The type of every element, if they have one.
    pub uniform: Option<Element>,
    /// Around the data; `None` without any.
    pub data: Option<Bounds>,
    /// The same, with the padding of each part. It differs in effect only where a part is misaligned.
    pub room: Option<Bounds>,
    /// What resizing set. These marks override the data's bounds, here and in every type made from this.
    pub marks: Option<Bounds>,
    /// The strictest of any element.
    pub alignment: usize,
}

impl Map {
    /// The marks, or else the data padded to its alignment; `None` on overflow, which no datatype has.
    pub fn checked_bounds(&self) -> Option<Bounds> {
        self.marks.or_else(|| {
            let Bounds { lower, upper } = self.room.unwrap_or_default();
            let extent = upper.abs_diff(lower).next_multiple_of(self.alignment);
            Bounds::new(lower, lower.checked_add_unsigned(extent)?)
        })
    }

    pub fn bounds(&self) -> Bounds {
        self.checked_bounds().unwrap_or_default()
    }

    pub fn extent(&self) -> isize {
        self.bounds().upper - self.bounds().lower
    }
}

#[derive(Debug)]
pub(super) struct Layout {
    pub map: Map,
    pub contents: Contents,
    /// How many constructors lie between this and the furthest predefined type.
    pub depth: usize,
    /// What every span of this type shares.
    pub backing: Arc<Backing>,
}

impl Layout {
    pub fn new(map: Map, contents: Contents, depth: usize) -> Self {
        let backing = Arc::new(Backing::Items { plan: map.plan.clone(), extent: map.extent(), skip: 0 });
        Self { map, contents, depth, backing }
    }
}

impl From<Element> for Datatype {
    fn from(element: Element) -> Self {
        Self::predefined(element)
    }
}

impl Datatype {
    /// A predefined type.
    pub const fn predefined(element: Element) -> Self {
        let dense_size = if element.size() == element.extent() { element.size() } else { 0 };
        Self { dense_size, form: Form::Predefined(element) }
    }

    pub(super) fn derived(layout: Layout) -> Self {
        let plan = &layout.map.plan;
        let is_dense = plan.block_offset() == Some(0) && plan.size.cast_signed() == layout.map.extent();
        Self { dense_size: if is_dense { plan.size } else { 0 }, form: Form::Derived(Arc::new(layout)) }
    }

    pub(super) fn layout(&self) -> &Layout {
        static PREDEFINED: [OnceLock<Box<Layout>>; Element::ALL.len()] = [const { OnceLock::new() }; _];
        match self.form {
            Form::Derived(ref layout) => layout,
            Form::Predefined(element) => PREDEFINED[element as usize]
                .get_or_init(|| Box::new(Layout::new(Map::element(element), Contents::Named(element), 0))),
        }
    }

    /// The size, if it is not 0 and an array of items is its own packed stream.
    #[inline]
    pub fn dense_size(&self) -> Option<usize> {
        (self.dense_size != 0).then_some(self.dense_size)
    }

    /// The bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.dense_size().unwrap_or_else(|| self.layout().map.plan.size)
    }

    /// Where an item begins, for the purpose of placing the next.
    pub fn lower_bound(&self) -> isize {
        self.layout().map.bounds().lower
    }

    /// The distance from each item to the next in an array.
    #[inline]
    pub fn extent(&self) -> isize {
        self.dense_size().map_or_else(|| self.layout().map.extent(), usize::cast_signed)
    }

    /// The offset of the lowest byte of data.
    pub fn true_lower_bound(&self) -> isize {
        self.layout().map.data.unwrap_or_default().lower
    }

    /// The distance from the lowest byte of data to the end of the highest.
    pub fn true_extent(&self) -> isize {
        self.layout().map.data.map_or(0, |data| data.upper - data.lower)
    }

    /// The predefined type that all of its elements have, if there is one.
    #[inline]
    pub fn uniform_element(&self) -> Option<Element> {
        match &self.form {
            Form::Predefined(element) => Some(*element),
            Form::Derived(layout) => layout.map.uniform,
        }
    }

    /// The constructor that made it, and its arguments.
    #[doc(alias("MPI_Type_get_envelope", "MPI_Type_get_contents"))]
    pub fn contents(&self) -> &Contents {
        &self.layout().contents
    }

    /// How many items a stream of `bytes` holds; `None` if it ends inside one.
    #[doc(alias = "MPI_Get_count")]
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        bytes.is_multiple_of(self.size()).then(|| bytes / self.size().max(1))
    }

    /// How many basic elements a stream of `bytes` holds; `None` if it ends inside one. A pair is two.
    #[doc(alias = "MPI_Get_elements")]
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let Layout { map, contents, .. } = self.layout();
        let Some(items) = bytes.checked_div(map.plan.size) else { return (bytes == 0).then_some(0) };
        let (mut elements, mut rest) = (items * map.elements, bytes % map.plan.size);
        if rest == 0 {
            return Some(elements);
        }
        match contents {
            Contents::Named(element) => (element.pair()?.0.size() == rest).then_some(elements + 1),
            Contents::Struct { lengths, types, .. } => {
                for (length, part) in lengths.iter().zip(types) {
                    let taken = rest.min(length * part.size());
                    elements += part.elements_in(taken)?;
                    rest -= taken;
                }
                Some(elements)
            }
            _ => Some(elements + contents.types()[0].elements_in(rest)?),
        }
    }
}

impl Contents {
    /// The datatypes among the arguments.
    pub fn types(&self) -> &[Datatype] {
        match self {
            Self::Named(_) => &[],
            Self::Struct { types, .. } => types,
            Self::Dup { of }
            | Self::Contiguous { of, .. }
            | Self::Vector { of, .. }
            | Self::Hvector { of, .. }
            | Self::Indexed { of, .. }
            | Self::Hindexed { of, .. }
            | Self::IndexedBlock { of, .. }
            | Self::HindexedBlock { of, .. }
            | Self::Subarray { of, .. }
            | Self::Darray { of, .. }
            | Self::Resized { of, .. } => std::slice::from_ref(of),
        }
    }
}
