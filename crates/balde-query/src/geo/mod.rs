//! `$geoNear`.

use balde_value::Value;

use crate::stages::Stage;
use crate::{Code, Parser, Result, fail};

impl Parser {
    pub(crate) fn geo_near(&mut self, _argument: &Value) -> Result<Vec<Stage>> {
        fail!(Code::NOT_SUPPORTED, "balde does not support $geoNear")
    }
}
