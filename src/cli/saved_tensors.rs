//! Writing views of a device's memory as a safetensors file.

use std::cmp::Reverse;
use std::io::{self, Cursor, Read};

use safetensors::tensor::TensorInfo;

use super::AtomicFile;
use super::tensors::{pieces, stored_type};
use crate::api::View;
use crate::base::{Error, Geometry, Region, Result};
use crate::checkpoint::files::safetensors::encode_header;

/// A view, and what a file is to call it.
pub struct SavedTensor<'a> {
    /// The name in the file.
    pub name: String,
    /// The extents in the file. The last of an s4 tensor counts bytes.
    pub shape: Vec<usize>,
    /// The elements.
    pub view: View<'a>,
}

/// Waits for queued work, and writes `tensors` as the whole of `file`.
pub fn save_tensors(file: AtomicFile, tensors: Vec<SavedTensor<'_>>) -> Result<()> {
    let typed =
        tensors.into_iter().map(|tensor| Ok((stored_type(&tensor.name, tensor.view.data_type())?, tensor)));
    let mut tensors = typed.collect::<Result<Vec<_>>>()?;
    // With the widest types first, every tensor is aligned.
    tensors.sort_by_cached_key(|(dtype, tensor)| (Reverse(*dtype), tensor.name.clone()));

    let (mut entries, mut views, mut end) = (Vec::new(), Vec::new(), 0);
    for (dtype, SavedTensor { name, shape, view }) in tensors {
        let dense = Region::new(view.shape()).resolve(view.data_type())?;
        let start = end;
        end += dense.byte_span().len();
        entries.push((name, TensorInfo { dtype, shape, data_offsets: (start, end) }));
        views.extend(cut(view, &dense)?);
    }
    let mut content = Content {
        piece: Cursor::new(encode_header(entries, None)?),
        views: views.into_iter(),
        failure: None,
    };
    file.write(&mut content).map_err(|error| content.failure.unwrap_or(error))
}

/// The view in pieces, if it lies in memory as it will in the file.
fn cut<'a>(view: View<'a>, dense: &Geometry) -> Result<Vec<View<'a>>> {
    let has_no_gaps = view.geometry.is_spaced_like(dense) && dense.shape.columns == dense.leading_dimension;
    match has_no_gaps && !dense.shape.is_empty() {
        true => pieces(view.geometry.span()).map(|piece| view.matrix.region(piece)).collect(),
        false => Ok(vec![view]),
    }
}

/// The file's bytes. Each view is read from its device when its turn comes.
struct Content<'a> {
    piece: Cursor<Vec<u8>>,
    views: std::vec::IntoIter<View<'a>>,
    /// The device's own error, which would otherwise pass for the file's.
    failure: Option<Error>,
}

impl Read for Content<'_> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 {
            let Some(view) = self.views.next() else { break };
            let bytes = view.read_bytes().inspect_err(|error| self.failure = Some(error.clone()));
            self.piece = Cursor::new(bytes.map_err(io::Error::other)?);
        }
        self.piece.read(target)
    }
}
