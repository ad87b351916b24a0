//! Lints and type-checks the Python and JavaScript in `xtask/drivers`.

use anyhow::Result;
use xshell::cmd;

use crate::tools;

pub fn run() -> Result<()> {
    let python = tools::python()?;
    let shell = tools::shell_in(&tools::python_sources())?;
    cmd!(shell, "{python} -m ruff check").run()?;
    cmd!(shell, "{python} -m ruff format --check").run()?;
    cmd!(shell, "{python} -m mypy --strict .").run()?;

    shell.change_dir(tools::node_project()?);
    Ok(cmd!(shell, "npm run lint").run()?)
}
