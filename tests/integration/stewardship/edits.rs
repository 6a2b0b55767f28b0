//! Edits, and the rules that read other fields.

use super::KEY;
use crate::hub::Hub;

const ACCOUNT: &str = r#"
entity: person
attributes:
  - {name: id, type: character}
  - {name: first, type: character}
  - {name: last, type: character}
  - {name: full, type: character, derive: "concat_ws(' ', first, last)"}
  - {name: loud, type: character, derive: upper(full)}
  - {name: cur, type: character}
  - {name: price, type: integer, transform: "CASE WHEN cur = 'JPY' THEN price ELSE price * 100 END"}
  - {name: lim, type: integer}
  - {name: used, type: integer, validate: used <= lim}
hub:
  id: id
  sources: {crm: {}}
"#;
const TWO: &str = "id,first,last,cur,price,lim,used\nc1,Bo,Ray,EUR,1,10,5\nc2,Cy,Fox,JPY,1,900,5\n";

fn accounts(model: &str) -> Hub {
    let mut hub = Hub::of(model);
    hub.project.mask_key = KEY;
    hub.send("crm", TWO);
    hub
}

#[test]
fn an_edit_is_judged_on_each_record_as_it_would_become() {
    let hub = accounts(ACCOUNT);
    hub.will_not(1, "golden edit 1 2 --set used=500", &["golden record 1", "used breaks the rule", "lim is 10"]);
    hub.will_not(1, "golden edit 2 --set lim=4", &["used breaks the rule"]);
    hub.does("golden edit 1 --set used=500 --set lim=600", &[]);
    hub.will_not(1, "golden edit 1 --set lim=", &["used breaks the rule", "lim is 10"]);
    hub.will_not(1, "golden edit 1 --set cur=JPY", &["price is omitted", "--set"]);
    hub.does("golden edit 1 2 --set price=7", &[]);
    assert_eq!(hub.golden("_golden_id used price"), ["1|500|700", "2|5|7"]);
}

#[test]
fn derived_values_follow_an_edit_and_its_withdrawal() {
    let mut hub = accounts(ACCOUNT);
    assert_eq!(hub.does("golden edit 1 2 --set first=Zed", &[])["notes"].to_string(), "[]");
    assert_eq!(hub.golden("_golden_id full loud"), ["1|Zed Ray|ZED RAY", "2|Zed Fox|ZED FOX"]);
    hub.does("golden edit 1 --set last=Poe", &[]);
    hub.does("golden edit 1 2 --set first=", &[]);
    hub.send("crm", "id,last\nc2,Elk\n");
    assert_eq!(hub.golden("_golden_id full loud"), ["1|Bo Poe|BO POE", "2|Cy Elk|CY ELK"]);
}

#[test]
fn nothing_is_derived_from_an_outranked_edit() {
    let hub = accounts(&format!("{ACCOUNT}  rankings: {{first: [crm]}}\n"));
    hub.says("golden edit 1 --set first=Zed", &["`first` keeps the value"]);
    hub.does("golden edit 2 --set first=Zed --set last=Poe", &[]);
    assert_eq!(hub.golden("_golden_id full"), ["1|Bo Ray", "2|Cy Poe"]);
}

#[test]
fn an_edit_must_give_an_input_that_is_held_only_masked() {
    let model = ACCOUNT.replace("last, type: character", "last, type: character, mask: hash");
    let hub = accounts(&model.replace("derive:", "mask: none, derive:"));
    hub.will_not(1, "golden edit 1 --set first=Zed", &["needs last as it was sent", "--set"]);
    hub.does("golden edit 1 --set first=Zed --set last=Poe", &[]);
    assert_eq!(hub.golden("_golden_id full"), ["1|Zed Poe", "2|Cy Fox"]);
    hub.will_not(1, "golden edit 1 --set first=Al --set last=", &["`full` needs the `last`"]);
    hub.does("golden edit 1 --set first= --set last=", &[]);
    assert_eq!(hub.golden("_golden_id full"), ["1|Bo Ray", "2|Cy Fox"]);
}
