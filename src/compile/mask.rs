//! Finding the attributes through which a masked value could get out.

use crate::error::Problem;
use crate::exec::judge::JudgedAttribute;
use crate::input::loosely;
use crate::model::{Attribute, Model};

/// An attribute that is computed from a masked one, or read from the same column, must state its own mask.
pub(super) fn check_stated(model: &Model, judged: &[JudgedAttribute], problems: &mut Vec<Problem>) {
    let in_use: Vec<&Attribute> = model.attributes_in_use().collect();
    let is_masked = |attribute: &&Attribute| attribute.masking().is_some();
    let headers = |attribute: &Attribute| -> Vec<String> {
        attribute.headers().filter(|_| attribute.derive.is_none()).map(|header| loosely(header)).collect()
    };
    let secret: foldhash::HashMap<String, &Attribute> = (model.attributes.iter().filter(is_masked))
        .flat_map(|attribute| headers(attribute).into_iter().map(move |header| (header, attribute)))
        .collect();
    for (attribute, judged) in in_use.iter().zip(judged).filter(|(attribute, _)| attribute.mask.is_none()) {
        let inputs = judged.expression.iter().flat_map(|rule| rule.columns()).map(|at| in_use[at % in_use.len()]);
        let computed = inputs.into_iter().find(is_masked).map(|input| ("is computed from", input));
        let own = || attribute.headers().filter(|_| attribute.derive.is_none());
        let masked = || model.attributes.iter().filter(|other| is_masked(other) && other.derive.is_none());
        let overlaps = |other: &&Attribute| own().any(|a| other.headers().any(|b| encloses(a, b) || encloses(b, a)));
        let shared = || {
            let same = headers(attribute).iter().find_map(|header| secret.get(header).copied());
            same.or_else(|| masked().find(overlaps)).map(|masked| ("may read the same column as", masked))
        };
        if let Some((how, masked)) = computed.or_else(shared) {
            let problem = Problem::new(format!("`{}` {how} `{}`, which is masked", attribute.name, masked.name))
                .hint("give it a `mask` of its own, or `mask: none` if its values may be seen");
            problems.push(model.origin_of(attribute).locate("name", problem));
        }
    }
}

/// Whether, in JSON or XML, the field `outer` holds the field `inner`.
fn encloses(outer: &str, inner: &str) -> bool {
    inner.match_indices(['.', '/']).any(|(at, _)| loosely(&inner[..at]) == loosely(outer))
}
