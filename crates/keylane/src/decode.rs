//! Deserializers, which convert the bytes of a record to the value that a handler takes.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::record::RawRecord;

/// Deserializes bytes into a `T`.
///
/// An error is permanent unless it is marked otherwise. A decoder may await a lookup, such as in a schema registry, and
/// returns [`Failure::outage`] if that service is unavailable.
#[diagnostic::on_unimplemented(
    message = "the decoder `{Self}` does not produce `{T}`",
    label = "the handler takes `Record<{T}>`",
    note = "`Text` gives `String`, `Raw` gives `Option<Bytes>`, and `Json` any type with `#[derive(Deserialize)]`"
)]
pub trait Decoder<T>: Send + Sync + 'static {
    /// Decodes the key or value of a record.
    fn decode(&self, field: Field<'_>) -> impl Future<Output = Result<T, Failure>> + Send;
}

/// The key or the value of a record.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    record: &'a RawRecord,
    is_key: bool,
}

impl<'a> Field<'a> {
    /// The bytes, or `None` for a null key or a tombstone.
    #[inline]
    pub fn bytes(&self) -> Option<&'a [u8]> {
        self.get_range().map(|range| &self.record.buffer()[range])
    }

    /// The bytes. Null is a failure.
    #[inline]
    pub fn required(&self) -> Result<&'a [u8], Failure> {
        self.bytes().ok_or_else(|| {
            Failure::from("it is null; wrap the decoder in Nullable to accept that").with_cause("keylane::Null")
        })
    }

    /// Whether this is the key.
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    /// The whole record, for its topic or headers.
    pub fn record(&self) -> &'a RawRecord {
        self.record
    }

    #[inline]
    fn get_range(&self) -> Option<Range<usize>> {
        if self.is_key { self.record.view().key_range() } else { self.record.view().value_range() }
    }
}

#[inline]
pub(crate) fn get_value_field(record: &RawRecord) -> Field<'_> {
    Field { record, is_key: false }
}

#[cold]
pub(crate) fn to_decode_failure(failure: Failure) -> Failure {
    failure.into_permanent_by_default().with_context("cannot decode the record")
}

/// The bytes as they are, without a copy. `None` is a tombstone.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

#[diagnostic::do_not_recommend]
impl Decoder<Option<Bytes>> for Raw {
    #[inline]
    fn decode(&self, field: Field<'_>) -> impl Future<Output = Result<Option<Bytes>, Failure>> + Send {
        std::future::ready(Ok(field.get_range().map(|range| field.record.buffer().slice(range))))
    }
}

/// A no-op decoder, which is the cheapest: the handler borrows the bytes from [`RawRecord::raw_value`].
#[derive(Clone, Copy, Debug)]
pub struct Undecoded;

impl Decoder<()> for Undecoded {
    #[inline]
    fn decode(&self, _: Field<'_>) -> impl Future<Output = Result<(), Failure>> + Send {
        std::future::ready(Ok(()))
    }
}

/// UTF-8 text.
#[derive(Clone, Copy, Debug)]
pub struct Text;

#[diagnostic::do_not_recommend]
impl Decoder<String> for Text {
    async fn decode(&self, field: Field<'_>) -> Result<String, Failure> {
        Ok(str::from_utf8(field.required()?)?.to_owned())
    }
}

/// JSON, through `serde`. An error names the field.
#[derive(Clone, Copy, Debug)]
pub struct Json;

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> Decoder<T> for Json {
    #[inline]
    async fn decode(&self, field: Field<'_>) -> Result<T, Failure> {
        // Validating the whole text as UTF-8 once is faster than serde_json's validation of each string.
        let text = str::from_utf8(field.required()?)?;
        serde_json::from_str(text).map_err(|error| {
            // Tracking the field path is slow, so only a record that has failed is parsed again with it.
            let result_with_path =
                serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
            result_with_path.err().map_or_else(|| error.into(), Failure::from).with_cause("serde_json::Error")
        })
    }
}

/// Decodes a tombstone or a null key as `None`, and any other value with the inner decoder.
#[derive(Clone, Copy, Debug)]
pub struct Nullable<D>(pub D);

#[diagnostic::do_not_recommend]
impl<T, D: Decoder<T>> Decoder<Option<T>> for Nullable<D> {
    async fn decode(&self, field: Field<'_>) -> Result<Option<T>, Failure> {
        if field.bytes().is_none() { Ok(None) } else { self.0.decode(field).await.map(Some) }
    }
}

/// Decodes the key with the first decoder and the value with the second, into a pair.
#[derive(Clone, Copy, Debug)]
pub struct Keyed<K, V>(pub K, pub V);

#[diagnostic::do_not_recommend]
impl<Key: Send, Value, K: Decoder<Key>, V: Decoder<Value>> Decoder<(Key, Value)> for Keyed<K, V> {
    async fn decode(&self, field: Field<'_>) -> Result<(Key, Value), Failure> {
        let key = self
            .0
            .decode(Field { is_key: true, ..field })
            .await
            .map_err(|failure| failure.with_context("in its key"))?;
        Ok((key, self.1.decode(field).await?))
    }
}

/// Returns a decoder that calls `function`, for a format that needs no asynchronous lookup.
pub fn decode_with<T: Send, E: Into<Failure>>(
    function: impl Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
) -> impl Decoder<T> {
    struct FunctionDecoder<F>(F);

    impl<T: Send, E: Into<Failure>, F: Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static> Decoder<T>
        for FunctionDecoder<F>
    {
        async fn decode(&self, field: Field<'_>) -> Result<T, Failure> {
            self.0(field.required()?).map_err(Into::into)
        }
    }

    FunctionDecoder(function)
}
