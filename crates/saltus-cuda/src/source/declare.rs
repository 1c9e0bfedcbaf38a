//! C++ declarations of Rust types.

use saltus::DType;

/// A type that has the same layout on the host and in a kernel.
pub trait Shared: Copy {
    /// Declares a field of this type.
    fn field(name: &str) -> String;

    /// Defines the structs that the type is made of.
    fn define(_declarations: &mut Declarations) {}
}

/// Definitions of structs, each after those that it uses.
#[derive(Default)]
pub struct Declarations(Vec<String>);

impl Declarations {
    pub fn add(&mut self, name: &str, fields: &[String], bytes: usize) {
        let text = format!("struct {name} {{ {}; }};\nstatic_assert(sizeof({name}) == {bytes});\n", fields.join("; "));
        if !self.0.contains(&text) {
            self.0.push(text);
        }
    }

    pub fn into_text(self) -> String {
        self.0.concat()
    }
}

/// Defines a struct that kernels can use under the same name.
macro_rules! shared_struct {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        $visibility struct $name {
            $($(#[$note])* pub $field: $type,)*
        }

        impl $crate::source::Shared for $name {
            fn field(name: &str) -> String {
                format!("{} {name}", stringify!($name))
            }

            fn define(declarations: &mut $crate::source::Declarations) {
                $(<$type as $crate::source::Shared>::define(declarations);)*
                let fields = [$(<$type as $crate::source::Shared>::field(stringify!($field))),*];
                declarations.add(stringify!($name), &fields, size_of::<Self>());
            }
        }
    };
}

macro_rules! shared_scalars {
    ($($type:ty => $name:literal),*) => {$(
        impl $crate::source::Shared for $type {
            fn field(name: &str) -> String {
                format!("{} {name}", $name)
            }
        }
    )*};
}

shared_scalars!(bool => "bool", i32 => "int", u32 => "unsigned", f32 => "float");

impl<T: Shared, const N: usize> Shared for [T; N] {
    fn field(name: &str) -> String {
        T::field(&format!("{name}[{N}]"))
    }

    fn define(declarations: &mut Declarations) {
        T::define(declarations);
    }
}

/// The C++ type that computes as `dtype` does.
pub fn c_type(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I8 => "signed char",
        DType::I16 => "short",
        DType::I32 => "int",
        DType::I64 => "long long",
        DType::Bool | DType::U8 | DType::U16 | DType::U32 | DType::U64 => c_word(dtype),
        _ => return None,
    })
}

/// The unsigned C++ type that is as wide as `dtype`.
pub fn c_word(dtype: DType) -> &'static str {
    match dtype.size() {
        1 => "unsigned char",
        2 => "unsigned short",
        4 => "unsigned",
        _ => "unsigned long long",
    }
}
