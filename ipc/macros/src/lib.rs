//! `#[interface]`: one trait gives the client stub, the server dispatch and the argument checks.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, FnArg, ItemTrait, LitStr, Result, TraitItem, TraitItemFn, Type, parse_quote};

const WORDS: usize = 8;
/// The runtime answers the numbers from this on itself, whatever the interface.
const FIRST_COMMON_METHOD: u8 = 253;

/// Makes a trait an RPC interface, known to system files by the name given.
///
/// Methods take `&self` and return `Result<R, Errno>`, where `R` is `()`, a `Word` or
/// `(Word, u32)`. They are numbered in order, so new ones go last. Arguments fill 8 words:
///
/// | Argument | Words | The server gets |
/// |---|---|---|
/// | a `Word` | 1 | the value, checked |
/// | `Lease<'_>`, `LeaseMut<'_>` | 2 | access to that range during the call |
/// | `&T`, `&[T]` | 2 | a copy, of at most 4096 bytes |
/// | `&mut T`, `&mut [T]` | 2 | zeros, at most 4096 bytes, all copied back if it succeeds |
///
/// `T` is plain data (zerocopy's `FromBytes`, `IntoBytes` and `Immutable`). A coalesced server gets
/// the caller's own reference, so it must not rely on the zeros.
#[proc_macro_attribute]
pub fn interface(
    name: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let name = syn::parse_macro_input!(name as LitStr);
    let item = syn::parse_macro_input!(item as ItemTrait);
    expand(&name, item).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(name: &LitStr, mut item: ItemTrait) -> Result<TokenStream> {
    item.supertraits.push(parse_quote!(Sync));
    let [mut stubs, mut posts, mut arms, mut signatures] = [const { Vec::new() }; 4];
    let mut has_leases = false;
    for (number, member) in item.items.iter().enumerate() {
        let TraitItem::Fn(method) = member else {
            return Err(Error::new_spanned(member, "an interface holds only methods"));
        };
        let number = u8::try_from(number).ok().filter(|&number| number < FIRST_COMMON_METHOD);
        let number = number.ok_or_else(|| Error::new_spanned(method, "too many methods"))?;
        let arguments = arguments(method)?;
        has_leases |= arguments.iter().any(|argument| argument.kind != Kind::Word);
        stubs.push(stub(method, number, &arguments, false));
        posts.push(stub(method, number, &arguments, true));
        signatures.push(signature(method, &arguments));
        arms.push(arm(&item.ident, method, number, &arguments));
    }
    let ident = &item.ident;
    Ok(quote! {
        #[allow(clippy::too_many_arguments)]
        #item

        const _: () = {
            use ::tessera_runtime::rpc as rt;

            impl rt::Interface for dyn #ident {
                const NAME: &'static str = #name;
                const METHODS: &'static [rt::Method] = &[#(#signatures),*];
                const HAS_LEASES: bool = #has_leases;
                fn remote(endpoint: &'static rt::Endpoint) -> &'static Self {
                    endpoint
                }
                fn over(channel: &'static rt::Client) -> &'static Self {
                    channel
                }
            }

            impl #ident for rt::Endpoint { #(#stubs)* }
            impl #ident for rt::Client { #(#posts)* }

            impl<S: #ident> rt::Dispatch<S> for dyn #ident {
                #[inline(always)]
                fn dispatch(server: &S, message: &rt::Message) -> rt::Reply {
                    match message.header.method() {
                        #(#arms)*
                        _ => rt::common_method(message),
                    }
                }
            }
        };
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    Lease,
    In,
    Out,
}

struct Argument<'a> {
    kind: Kind,
    /// For `In` and `Out`, the type behind the reference.
    ty: &'a Type,
    /// Its first word. Leases come first.
    word: usize,
}

fn classify(ty: &Type) -> (Kind, &Type) {
    match ty {
        Type::Reference(to) if to.mutability.is_some() => (Kind::Out, &to.elem),
        Type::Reference(to) => (Kind::In, &to.elem),
        Type::Path(path)
            if path
                .path
                .segments
                .last()
                .is_some_and(|s| s.ident == "Lease" || s.ident == "LeaseMut") =>
        {
            (Kind::Lease, ty)
        }
        _ => (Kind::Word, ty),
    }
}

fn arguments(method: &TraitItemFn) -> Result<Vec<Argument<'_>>> {
    let mut arguments: Vec<_> = (method.sig.inputs.iter())
        .filter_map(|input| match input {
            FnArg::Typed(typed) => Some(classify(&typed.ty)),
            FnArg::Receiver(_) => None,
        })
        .map(|(kind, ty)| Argument { kind, ty, word: 0 })
        .collect();
    let mut next = 0;
    for (leases, width) in [(true, 2), (false, 1)] {
        for argument in arguments.iter_mut().filter(|a| (a.kind != Kind::Word) == leases) {
            argument.word = next;
            next += width;
        }
    }
    if next > WORDS {
        let message = format!(
            "these arguments need {next} words, and a call has {WORDS}; pass a struct by reference"
        );
        return Err(Error::new_spanned(&method.sig.inputs, message));
    }
    Ok(arguments)
}

fn names(method: &TraitItemFn) -> impl Iterator<Item = &syn::Pat> {
    method.sig.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(&*typed.pat),
        FnArg::Receiver(_) => None,
    })
}

fn signature(method: &TraitItemFn, arguments: &[Argument]) -> TokenStream {
    let parameters = names(method).zip(arguments).map(|(name, &Argument { kind, ty, word })| {
        let (element, many) = match ty {
            Type::Slice(slice) => (&*slice.elem, true),
            _ => (ty, false),
        };
        let (spelling, writable) = (quote!(#element).to_string(), kind == Kind::Out);
        let passing = match kind {
            Kind::Word => quote!(Word(|word| <#ty as ::tessera_runtime::Word>::from_word(word).is_some())),
            Kind::Lease => {
                let writable = spelling.contains("LeaseMut");
                quote!(Lease { writable: #writable })
            }
            _ => quote!(Copied { size: size_of::<#element>(), many: #many, writable: #writable }),
        };
        quote! {
            rt::Parameter { name: stringify!(#name), ty: #spelling, word: #word, passing: rt::Passing::#passing }
        }
    });
    let name = &method.sig.ident;
    quote!(rt::Method { name: stringify!(#name), parameters: &[#(#parameters),*] })
}

fn stub(method: &TraitItemFn, number: u8, arguments: &[Argument], posts: bool) -> TokenStream {
    let signature = &method.sig;
    // Distinct from an argument of the same name.
    let request = Ident::new("request", Span::mixed_site());
    let puts =
        names(method).zip(arguments).map(|(name, &Argument { kind, word, .. })| match kind {
            Kind::Word => quote!(#request.word(#word, #name);),
            Kind::Lease => quote!(#request.lease(#word, #name);),
            Kind::In => quote!(#request.input(#word, #name);),
            Kind::Out => quote!(#request.output(#word, #name);),
        });
    let leases = arguments.iter().filter(|a| a.kind != Kind::Word).count() as u8;
    let words = arguments.len() + usize::from(leases);
    let send = match posts {
        // SAFETY: the arguments fill the first words, with no gap.
        true => quote!(unsafe { #request.post::<_, #words>(self, #number, #leases) }),
        false => quote!(#request.send(self, #number, #leases)),
    };
    quote! {
        #signature {
            #[allow(unused_mut)]
            let mut #request = rt::Request::default();
            #(#puts)*
            #send
        }
    }
}

fn arm(interface: &Ident, method: &TraitItemFn, number: u8, arguments: &[Argument]) -> TokenStream {
    let (mut before, mut passed, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for &Argument { kind, ty, word } in arguments {
        let (value, room) = (format_ident!("value{word}"), format_ident!("room{word}"));
        let new_room = quote!(let mut #room = <<#ty as rt::Buffer>::Room>::uninit(););
        before.push(match kind {
            Kind::Word => quote!(let #value = rt::word(message, #word)?;),
            Kind::Lease => quote!(let #value = rt::lease(message, #word);),
            Kind::In => {
                quote!(#new_room let #value = rt::copy_in::<#ty>(message, #word, &mut #room)?;)
            }
            Kind::Out => {
                quote!(#new_room let #value = rt::zeroed::<#ty>(message, #word, &mut #room)?;)
            }
        });
        passed.push(if kind == Kind::Out { quote!(&mut *#value) } else { quote!(#value) });
        if kind == Kind::Out {
            after.push(quote!(rt::copy_out::<#ty>(message, #word, #value)?;));
        }
    }
    let name = &method.sig.ident;
    // Each method has a frame of its own, so a call pays only for its own buffers.
    quote! {
        #number => {
            #[inline(never)]
            #[allow(unused_variables)]
            fn serve<S: #interface>(server: &S, message: &rt::Message) -> rt::Reply {
                rt::reply(|| {
                    #(#before)*
                    let result = <S as #interface>::#name(server, #(#passed),*)?;
                    #(#after)*
                    Ok(result)
                })
            }
            serve(server, message)
        }
    }
}
