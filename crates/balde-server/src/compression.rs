//! OP_COMPRESSED: a message whose body, after the header, is compressed.

use std::io::{self, Read, Write};

use crate::wire::{HEADER_BYTES, Header, OP_COMPRESSED};

/// The header, the kind and the size of the message inside, and the compressor.
const PREFIX_BYTES: usize = HEADER_BYTES + 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compressor {
    Noop = 0,
    Snappy = 1,
    Zlib = 2,
    Zstd = 3,
}

/// A compressed message, and the header that it will have once it is expanded.
pub struct Compressed<'a> {
    pub compressor: Compressor,
    pub header: Header,
    header_bytes: [u8; HEADER_BYTES],
    body: &'a [u8],
}

impl<'a> Compressed<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Compressed<'a>> {
        let (prefix, body) = message.split_first_chunk::<PREFIX_BYTES>()?;
        let words = prefix.as_chunks::<4>().0;
        let size = u32::from_le_bytes(words[5]).checked_add(HEADER_BYTES as u32)?.to_le_bytes();
        let header_bytes = [size, words[1], words[2], words[4]].as_flattened().try_into().ok()?;
        let compressor = *Compressor::ALL.get(usize::from(prefix[PREFIX_BYTES - 1]))?;
        let header = Header::parse(&header_bytes).filter(|header| !header.is_compressed())?;
        Some(Compressed { compressor, header, header_bytes, body })
    }

    /// Never makes more than the message says that it holds.
    pub fn expand(&self) -> io::Result<Vec<u8>> {
        let mut message = vec![0; self.header.message_bytes];
        let (header, body) = message.split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&self.header_bytes);
        let size = match self.compressor {
            Compressor::Noop => { self.body }.read_exact(body).map(|()| self.body.len())?,
            Compressor::Snappy => snap::raw::Decoder::new().decompress(self.body, body)?,
            Compressor::Zlib => {
                let mut decoder = flate2::bufread::ZlibDecoder::new(self.body);
                decoder.read_exact(body)?;
                body.len() + decoder.read(&mut [0])?
            }
            Compressor::Zstd => zstd::bulk::decompress_to_buffer(self.body, body)?,
        };
        if size == body.len() {
            Ok(message)
        } else {
            Err(io::Error::other("a compressed message has the wrong size"))
        }
    }
}

impl Compressor {
    const ALL: [Compressor; 4] = [Compressor::Noop, Compressor::Snappy, Compressor::Zlib, Compressor::Zstd];

    pub fn name(self) -> &'static str {
        ["noop", "snappy", "zlib", "zstd"][self as usize]
    }

    pub fn parse(name: &str) -> Option<Compressor> {
        Compressor::ALL.into_iter().find(|compressor| compressor.name() == name)
    }

    /// The lowest levels, because a reply waits for them.
    pub(crate) fn compress(self, message: &[u8]) -> io::Result<Vec<u8>> {
        let (header, body) = message.split_at(HEADER_BYTES);
        let size = (body.len() as u32).to_le_bytes();
        let mut out =
            [&header[..12], &OP_COMPRESSED.to_le_bytes(), &header[12..], &size, &[self as u8]].concat();
        match self {
            Compressor::Noop => out.extend_from_slice(body),
            Compressor::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(body)?),
            Compressor::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(out, flate2::Compression::fast());
                encoder.write_all(body)?;
                out = encoder.finish()?;
            }
            Compressor::Zstd => out.extend(zstd::bulk::compress(body, 1)?),
        }
        let size = out.len() as u32;
        out[..4].copy_from_slice(&size.to_le_bytes());
        Ok(out)
    }
}
