//! Compression of pages: pco for numbers, zstd for bytes.
//!
//! pco needs many values to learn a distribution, and a lookup wants to decode few. So the
//! pages of one column in a group of blocks share a model for each role of number, and each
//! page is then decoded alone with those models.

use balde_value::codec::{Malformed, Reader, Result, Writer, require};
use balde_value::vector::serial::{Decoder, Encoder, Role};
use balde_value::vector::{Buffer, Ints, Lane};
use balde_value::{Type, Vector};
use pco::data_types::Number;
use pco::wrapped::{FileCompressor, FileDecompressor};
use pco::{ChunkConfig, PagingSpec};

/// Up to this many numbers are smaller as they are than with a model.
const MAX_PLAIN_NUMBERS: usize = 32;
const MAX_PLAIN_BYTES: usize = 64;
const ZSTD_LEVEL: i32 = 3;

/// Takes the place of a [`Role`] for doubles.
const DOUBLES: u8 = 0xFF;

const INFALLIBLE: &str = "compressing valid input into memory cannot fail";
const UNREADABLE: Malformed = Malformed::Invalid("compressed data cannot be decoded");

/// How one role's numbers are coded in a group of pages.
pub struct Model {
    role: u8,
    /// Integers are coded as offsets from `base` that are `width` bytes wide.
    base: i64,
    width: u8,
    /// pco's header and chunk metadata.
    bytes: Vec<u8>,
}

impl Model {
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.role, self.width]);
        out.put_signed(self.base);
        out.put_bytes(&self.bytes);
    }

    pub fn read(reader: &mut Reader) -> Result<Model> {
        Ok(Model {
            role: reader.u8()?,
            width: reader.u8()?,
            base: reader.signed()?,
            bytes: reader.bytes()?.to_vec(),
        })
    }

    pub fn size_bytes(&self) -> usize {
        size_of::<Model>() + self.bytes.len()
    }

    fn decode<T: Number>(&self, page: &[u8], len: usize) -> Result<Vec<T>> {
        let mut numbers = vec![T::default(); len];
        let mut decode = || {
            let (file, rest) = FileDecompressor::new(&self.bytes[..])?;
            file.chunk_decompressor::<T, _>(rest)?.0.page_decompressor(page, len)?.read(&mut numbers)
        };
        let progress = decode().map_err(|_| UNREADABLE)?;
        require(progress.finished, "a page is cut short").map(|()| numbers)
    }
}

enum Stream {
    Ints(Role, Ints),
    Doubles(Buffer<f64>),
    Coded(Vec<u8>),
}

/// A page on its way to disk: its description, and the streams that the description calls for.
#[derive(Default)]
pub struct Draft {
    pub form: Vec<u8>,
    streams: Vec<Stream>,
}

impl Draft {
    pub fn new(page: &Vector) -> Draft {
        let mut draft = Draft::default();
        page.write(&mut draft);
        draft
    }

    /// The streams, once [`compress`] has coded them.
    pub fn data(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for stream in &self.streams {
            let Stream::Coded(bytes) = stream else { unreachable!("a stream was left uncoded") };
            data.put_bytes(bytes);
        }
        data
    }
}

impl Encoder for Draft {
    fn form(&mut self) -> &mut Vec<u8> {
        &mut self.form
    }

    fn ints(&mut self, role: Role, ints: &Ints) {
        if ints.len() <= MAX_PLAIN_NUMBERS {
            return self.form.ints(role, ints);
        }
        let (min, max) = ints.bounds(0..ints.len());
        self.form.push((min == max).into());
        if min == max {
            self.form.put_signed(min)
        } else {
            self.streams.push(Stream::Ints(role, ints.clone()))
        }
    }

    fn doubles(&mut self, doubles: &Buffer<f64>) {
        if doubles.len() <= MAX_PLAIN_NUMBERS {
            return self.form.doubles(doubles);
        }
        self.streams.push(Stream::Doubles(doubles.clone()));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        if bytes.len() <= MAX_PLAIN_BYTES {
            return self.form.bytes(bytes);
        }
        self.streams.push(Stream::Coded(compress_bytes(bytes)));
    }
}

pub fn compress_bytes(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, ZSTD_LEVEL).expect(INFALLIBLE)
}

pub fn decompress_bytes(compressed: &[u8], len: usize) -> Result<Vec<u8>> {
    let bytes = zstd::bulk::decompress(compressed, len).map_err(|_| UNREADABLE)?;
    require(bytes.len() == len, "compressed data has the wrong size").map(|()| bytes)
}

/// Codes the numbers of a group of pages, and returns the models that decoding them needs.
pub fn compress(drafts: &mut [Draft]) -> Vec<Model> {
    let role_of = |stream: &Stream| match stream {
        Stream::Ints(role, _) => Some(*role as u8),
        Stream::Doubles(_) => Some(DOUBLES),
        Stream::Coded(_) => None,
    };
    let mut streams: Vec<&mut Stream> = drafts.iter_mut().flat_map(|draft| &mut draft.streams).collect();
    streams.sort_by_key(|stream| role_of(stream));
    let mut models = Vec::new();
    for alike in streams.chunk_by_mut(|a, b| role_of(a) == role_of(b)) {
        let Some(role) = role_of(alike[0]) else { continue };
        let (mut ints, mut doubles) = (Vec::new(), Vec::new());
        for stream in alike.iter() {
            match &**stream {
                Stream::Ints(_, values) => ints.push(values),
                Stream::Doubles(values) => doubles.push(&values[..]),
                Stream::Coded(_) => {}
            }
        }
        let page_lens =
            ints.iter().map(|ints| ints.len()).chain(doubles.iter().map(|doubles| doubles.len())).collect();
        let config = ChunkConfig::default().with_paging_spec(PagingSpec::Exact(page_lens));
        let (base, width, (bytes, pages)) = if role == DOUBLES {
            (0, 8, encode(&doubles.concat(), &config))
        } else {
            use balde_value::vector::Lanes::*;
            let Ints { base, lanes, .. } = Ints::concat(Type::Int64, &ints);
            match lanes {
                U8(lanes) => {
                    (base, 2, encode(&lanes.iter().map(|&lane| lane.into()).collect::<Vec<u16>>(), &config))
                }
                U16(lanes) => (base, 2, encode(&lanes, &config)),
                U32(lanes) => (base, 4, encode(&lanes, &config)),
                U64(lanes) => (base, 8, encode(&lanes, &config)),
            }
        };
        alike.iter_mut().zip(pages).for_each(|(stream, page)| **stream = Stream::Coded(page));
        models.push(Model { role, base, width, bytes });
    }
    models
}

/// The model's bytes, and each page's.
fn encode<T: Number>(numbers: &[T], config: &ChunkConfig) -> (Vec<u8>, Vec<Vec<u8>>) {
    let file = FileCompressor::default();
    let mut chunk = file.chunk_compressor(numbers, config).expect(INFALLIBLE);
    let model = file.write_header(Vec::new()).and_then(|header| chunk.write_meta(header)).expect(INFALLIBLE);
    let pages =
        (0..chunk.n_per_page().len()).map(|page| chunk.write_page(page, Vec::new()).expect(INFALLIBLE));
    (model, pages.collect())
}

pub struct PageDecoder<'a> {
    pub form: Reader<'a>,
    pub data: Reader<'a>,
    pub models: &'a [Model],
}

impl<'a> PageDecoder<'a> {
    fn model(&self, role: u8) -> Result<&'a Model> {
        self.models.iter().find(|model| model.role == role).ok_or(UNREADABLE)
    }
}

impl<'a> Decoder<'a> for PageDecoder<'a> {
    fn form(&mut self) -> &mut Reader<'a> {
        &mut self.form
    }

    fn ints(&mut self, role: Role, len: usize) -> Result<Ints> {
        fn decode<L: Lane + Number>(model: &Model, page: &[u8], len: usize) -> Result<Ints> {
            Ints::from_offsets(Type::Int64, model.base, &model.decode::<L>(page, len)?).ok_or(UNREADABLE)
        }
        if len <= MAX_PLAIN_NUMBERS {
            return self.form.ints(role, len);
        }
        if self.form.u8()? == 1 {
            return Ok(Ints {
                ty: Type::Int64,
                base: self.form.signed()?,
                lanes: u8::wrap(vec![0; len].into()),
            });
        }
        let (model, page) = (self.model(role as u8)?, self.data.bytes()?);
        match model.width {
            2 => decode::<u16>(model, page, len),
            4 => decode::<u32>(model, page, len),
            _ => decode::<u64>(model, page, len),
        }
    }

    fn doubles(&mut self, len: usize) -> Result<Vec<f64>> {
        if len <= MAX_PLAIN_NUMBERS {
            return self.form.doubles(len);
        }
        self.model(DOUBLES)?.decode(self.data.bytes()?, len)
    }

    fn bytes(&mut self, len: usize) -> Result<Vec<u8>> {
        if len <= MAX_PLAIN_BYTES {
            return Decoder::bytes(&mut self.form, len);
        }
        decompress_bytes(self.data.bytes()?, len)
    }
}
