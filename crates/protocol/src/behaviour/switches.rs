//! The form in which switches are declared.

/// Declares a struct of switches, each with its value under both policies. Those values make up the constants
/// `HOLDFAST` and `STOCK`.
macro_rules! switches {
    (
        $(#[$doc:meta])*
        $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty { holdfast: $holdfast:expr, stock: $stock:expr },)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl $name {
            pub const HOLDFAST: Self = Self { $($field: $holdfast,)* };
            pub const STOCK: Self = Self { $($field: $stock,)* };
        }
    };
}

pub(super) use switches;
