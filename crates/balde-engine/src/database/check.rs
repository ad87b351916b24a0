//! Verifying a whole folder, and setting aside what is damaged.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use balde_query::{Code, Result, error};
use balde_store::{Damage, TimeRange};

use super::{Database, Storage};
use crate::{Namespace, Stored};

pub struct Fault {
    pub collection: Option<Namespace>,
    pub cause: String,
    /// Present if the fault is that of one segment, and so can be repaired.
    pub loss: Option<Loss>,
}

/// Some of the rows between these times, and not necessarily all.
pub struct Loss {
    pub rows: usize,
    pub times: TimeRange,
    pub moved_to: Option<PathBuf>,
}

impl Database {
    /// Reads everything. With `repairs`, the collections go on without their damaged segments.
    pub fn verify(&self, repairs: bool) -> Result<Vec<Fault>> {
        let fault = |collection: Option<&Namespace>, cause| Fault {
            collection: collection.cloned(),
            cause,
            loss: None,
        };
        let mut faults =
            Vec::from_iter(self.store.check_keys().err().map(|cause| fault(None, cause.to_string())));
        for collection in self.collections_where(|_| true) {
            let (name, generation) = match &collection.storage {
                Storage::Series(series) => (&collection.name, &series.generation),
                Storage::Rollup(rollup) => (&collection.name, &rollup.states.generation),
                Storage::Table(_) => {
                    let checked = self.validate(&collection, &Arc::new(self.context()));
                    let causes = checked.map_or_else(|error| vec![error.message], |(_, causes)| causes);
                    faults.extend(causes.into_iter().map(|cause| fault(Some(&collection.name), cause)));
                    continue;
                }
                Storage::View => continue,
            };
            for damage in self.store.check_segments(generation).stored()? {
                let mut loss = Loss { rows: damage.rows, times: damage.segment.info().times, moved_to: None };
                if repairs {
                    if let Storage::Rollup(rollup) = &collection.storage {
                        rollup.forget_unsealed(self)?;
                    }
                    loss.moved_to = self.set_aside(&damage)?;
                    self.store.give_up(generation, &damage).stored()?;
                }
                faults.push(Fault { loss: Some(loss), ..fault(Some(name), damage.cause.to_string()) });
            }
        }
        Ok(faults)
    }

    fn set_aside(&self, damage: &Damage) -> Result<Option<PathBuf>> {
        let Some(file) = damage.file.as_ref().filter(|file| file.exists()) else { return Ok(None) };
        let folder = self.folder.path().join("damaged");
        let place = folder.join(file.file_name().unwrap_or_default());
        let moved = fs::create_dir_all(&folder).and_then(|()| fs::rename(file, &place));
        moved
            .map(|()| Some(place))
            .map_err(|cause| error!(Code::OPERATION_FAILED, "cannot move {}: {cause}", file.display()))
    }
}
