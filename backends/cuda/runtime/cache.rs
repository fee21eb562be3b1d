//! Cubins on disk, named by a hash of everything that made them.
//!
//! An entry is its cubin's checksum, then the cubin. Entries appear atomically, so processes may
//! share the folder. A damaged entry is rebuilt, and a folder that cannot be written costs only time.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::base::Result;

pub struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    /// `WARPWEFT_CACHE_DIR`, or `warpweft` in the user's cache folder.
    pub fn from_environment() -> Self {
        let chosen = env::var_os("WARPWEFT_CACHE_DIR").filter(|folder| !folder.is_empty());
        Self { folder: chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("warpweft"))) }
    }

    pub fn get_or_make<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a str>,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else { return make() };
        let path = folder.join(format!("{}.cubin", digest(inputs)));
        if let Some(cubin) = read_entry(&path) {
            return Ok(cubin);
        }
        let cubin = make()?;
        let _ = write_entry(folder, &path, &cubin);
        Ok(cubin)
    }
}

/// A hash of texts, and of where each ends.
pub fn digest<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for text in texts {
        hasher.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
    }
    hasher.finalize().to_string()
}

fn read_entry(path: &Path) -> Option<Vec<u8>> {
    let entry = fs::read(path).ok()?;
    let (checksum, cubin) = entry.split_first_chunk()?;
    (blake3::hash(cubin) == *checksum).then(|| cubin.to_vec())
}

fn write_entry(folder: &Path, path: &Path, cubin: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // `create_new` follows the umask, where a temporary file would be private to this user.
    let mut file = tempfile::Builder::new().make_in(folder, |draft| fs::File::create_new(draft))?;
    file.write_all(blake3::hash(cubin).as_bytes())?;
    file.write_all(cubin)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(cache: &Cache, inputs: [&str; 2], made: &[u8]) -> Vec<u8> {
        cache.get_or_make(inputs, || Ok(made.to_vec())).unwrap()
    }

    #[test]
    fn entries_are_reused_until_they_are_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()) };
        assert_eq!(fetch(&cache, ["a", "b"], b"first"), b"first");
        assert_eq!(fetch(&cache, ["a", "b"], b"second"), b"first");
        let path = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&path).unwrap();
        for damaged in [&[][..], &whole[..whole.len() - 1], &[whole.as_slice(), b"x"].concat()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(fetch(&cache, ["a", "b"], b"rebuilt"), b"rebuilt");
            assert_eq!(fetch(&cache, ["a", "b"], b"again"), b"rebuilt");
        }
        assert_eq!(fetch(&cache, ["ab", ""], b"other"), b"other");
    }

    #[test]
    fn writers_at_once_leave_one_whole_entry() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()) };
        let cubin = vec![7; 1 << 20];
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(fetch(&cache, ["a", "b"], &cubin), cubin));
            }
        });
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert_eq!(fetch(&cache, ["a", "b"], b"unused"), cubin);
    }

    #[test]
    fn entries_are_as_readable_as_any_new_file() {
        let folder = tempfile::tempdir().unwrap();
        fetch(&Cache { folder: Some(folder.path().into()) }, ["a", "b"], b"made");
        let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().metadata().unwrap();
        let plain = fs::File::create(folder.path().join("plain")).unwrap().metadata().unwrap();
        assert_eq!(entry.permissions(), plain.permissions());
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_no_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache { folder: Some(file.path().join("below_a_file")) };
        assert_eq!(fetch(&cache, ["a", "b"], b"made"), b"made");
    }
}
