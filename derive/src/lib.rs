//! The derive that lets Tagrail send a program's own structs. Use it as `tagrail::Plain`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Fields, Type, parse_macro_input, parse_quote};

/// Lets a struct be sent and received, if its fields can.
#[proc_macro_derive(Plain)]
pub fn derive_plain(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    match &input.data {
        Data::Struct(body) => implement(&input, &body.fields),
        _ => Error::new_spanned(&input.ident, "only a struct can be Plain, since a peer may send any bytes")
            .into_compile_error(),
    }
    .into()
}

fn implement(input: &DeriveInput, fields: &Fields) -> TokenStream {
    let (name, members) = (&input.ident, fields.members());
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let items: Vec<_> = types.iter().map(|whole| item_of(whole)).collect();
    let mut generics = input.generics.clone();
    let bounds = &mut generics.make_where_clause().predicates;
    for item in &items {
        bounds.push(parse_quote!(#item: ::tagrail::Sendable + ::tagrail::Receivable));
    }
    bounds.push(parse_quote!(Self: ::core::marker::Copy + 'static));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    // Sound because each field is made of items that have these traits, and only the fields are ever copied.
    quote! {
        unsafe impl #parameters ::tagrail::Sendable for #name #arguments #bounds {
            const FIELDS: &'static [::tagrail::Field] = &[#(
                ::tagrail::Field::of::<#items>(::core::mem::offset_of!(Self, #members), ::core::mem::size_of::<#types>())
            ),*];
        }
        unsafe impl #parameters ::tagrail::Receivable for #name #arguments #bounds {
            const FIELDS: &'static [::tagrail::Field] = <Self as ::tagrail::Sendable>::FIELDS;
        }
        unsafe impl #parameters ::tagrail::Zeroable for #name #arguments #bounds {}
    }
}

/// What an array is made of in the end; any other type itself.
fn item_of(whole: &Type) -> &Type {
    match whole {
        Type::Array(array) => item_of(&array.elem),
        Type::Group(group) => item_of(&group.elem),
        _ => whole,
    }
}
