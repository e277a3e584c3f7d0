//! The parameters of a statement, as values that either backend can bind.

use rusqlite::types::ValueRef;

pub trait ToValue {
    fn to_value(&self) -> ValueRef<'_>;
}

pub type Parameters<'a> = &'a [&'a dyn ToValue];

/// Builds [`Parameters`] from values of different types.
macro_rules! params {
    ($($value:expr),+ $(,)?) => {
        &[$(&$value as &dyn $crate::store::value::ToValue),+] as $crate::store::value::Parameters<'_>
    };
}
pub(super) use params;

macro_rules! implement_to_value {
    ($($kind:ty),+: |$value:ident| $conversion:expr) => {
        $(impl ToValue for $kind {
            fn to_value(&self) -> ValueRef<'_> {
                let $value = self;
                $conversion
            }
        })+
    };
}

implement_to_value!(i64: |value| ValueRef::Integer(*value));
implement_to_value!(u32, bool: |value| ValueRef::Integer(i64::from(*value)));
implement_to_value!(str, String: |value| ValueRef::Text(value.as_bytes()));
implement_to_value!([u8], [u8; 16], [u8; 32], Vec<u8>: |value| ValueRef::Blob(value));
implement_to_value!(ValueRef<'_>: |value| *value);

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> ValueRef<'_> {
        (**self).to_value()
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::to_value)
    }
}

/// Converts `parameters` for SQLite.
pub(super) fn to_sqlite_parameters(parameters: Parameters<'_>) -> impl rusqlite::Params {
    rusqlite::params_from_iter(parameters.iter().map(|parameter| parameter.to_value()))
}

pub(super) fn to_parameters(values: &[impl ToValue]) -> Vec<&dyn ToValue> {
    values.iter().map(|value| value as _).collect()
}
