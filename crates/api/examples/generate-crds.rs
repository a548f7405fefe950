//! Writes the CustomResourceDefinitions to `config/crd/`.

use std::{error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/crd");
    for (name, yaml) in confed_api::crd_files()? {
        fs::write(folder.join(name), yaml)?;
    }
    Ok(())
}
