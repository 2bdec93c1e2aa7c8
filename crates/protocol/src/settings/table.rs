//! The form in which settings are declared.

/// Declares a struct of settings, its defaults and the table `SETTINGS`, from one row for each setting:
/// `field: Type = reader("default"), "flag", "help";`. A row without a default gets that of its type.
///
/// The closure after `at` finds the struct in `Settings`, and the fields that follow it have no row. The rows are
/// grouped by the program that they belong to, and `and [..]` adds settings that have no field.
macro_rules! settings {
    (
        $(#[$doc:meta])*
        $name:ident at $section:expr => {
            $($(#[$other_doc:meta])* $other:ident: $other_type:ty = $other_default:expr,)*
        }
        $(repeatable { $($list:ident: $item:ty = $read_items:ident(), $list_flag:expr, $list_help:literal;)* })?
        $(of $program:ident {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty = $read:ident($($default:literal)?), $flag:expr, $help:literal;
        )*} $(and [$($fieldless:expr,)*])?)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$other_doc])* pub $other: $other_type,)*
            $($(pub $list: Vec<$item>,)*)?
            $($($(#[$field_doc])* pub $field: $type,)*)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($other: $other_default,)*
                    $($($list: Vec::new(),)*)?
                    $($($field: None$(.or($read($default).ok().map(Into::into)))?.unwrap_or_default(),)*)*
                }
            }
        }

        const SECTION: fn(&mut $crate::Settings) -> &mut $name = $section;

        pub(super) const SETTINGS: &[Setting] = &[
            $($(Setting::new(HOLDFAST, $list_flag, concat!($list_help, "; may be repeated"), |all, text| {
                $read_items(text).map(|items| SECTION(all).$list.extend(items))
            }),)*)?
            $(
                $(Setting::new($program, $flag, concat!($help $(, " [default: ", $default, "]")?), |all, text| {
                    $read(text).map(|value| SECTION(all).$field = value.into())
                }),)*
                $($($fieldless,)*)?
            )*
        ];
    };
}

pub(super) use settings;
