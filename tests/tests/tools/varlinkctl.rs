//! systemd's Varlink client, unchanged.

use modreg_tests::*;

const CODE: &str = r#"
MODREG_HANDLER(same) { return modreg_return(context, result, args[0]); }
MODREG_LISTENER(tick) { return modreg_publish(context, "odd.tick", modreg_bytes("a\0b", 3)); }"#;

const ITEMS: &str = r#"
X(FUNCTION, text, same, "(Value:s) -> s", "Two\nlines, a `tick` and an é.")
X(FUNCTION, any, same, "(value:z | list:a, flag:b, thing:o) -> z", "")
X(FUNCTION, real, same, "(type:d) -> d", "")
X(FUNCTION, alike, same, "(a:l, A:l) -> l", "")
X(FUNCTION, varlink_new, same, "(value:l) -> l", "")
X(CLASS, door, int, "", "") X(METHOD, get, get, "() -> l", "")"#;

fn varlinkctl(args: &[&str]) -> Child {
    Child::spawn(
        xtask::setup::varlinkctl()
            .unwrap()
            .arg("--no-pager")
            .args(args),
    )
}

#[test]
#[ignore = "--all: it unpacks systemd from another Debian release"]
fn it_lists_validates_and_calls_every_interface() {
    let scratch = Scratch::default();
    Addon::new("odd_2")
        .code(CODE)
        .items(&ITEMS.replace('\n', " "))
        .start("modreg_timer(context, 10000, 10000, tick, 0, 0)")
        .build(&scratch);
    let addons =
        "extension = counter\nextension = delay\nextension = tally\nextension = ./odd_2.so";
    let config = scratch.write(
        "a.ini",
        format!("{addons}\n[odd_2.door:left_door]\n[codec.hex:hex]\n"),
    );
    let server = Server::start(board().args(["-c", &config]), scratch.path("s"));
    let socket = server.socket.as_str();
    assert_has!(varlinkctl(&["info", socket]).finish().ok(), "modreg");
    let listed = varlinkctl(&["list-interfaces", socket]).finish();
    assert_has!(
        listed.ok(),
        "modreg.board",
        "modreg.module.odd.2",
        "modreg.module.left.door"
    );
    for name in listed.ok().lines() {
        // It shows a description that it cannot parse too, but with a warning.
        let shown = varlinkctl(&["introspect", socket, name]).finish();
        assert_has!(shown.ok(), format!("interface {name}"));
        assert_eq!(shown.err, "", "{name}");
        let method = "org.varlink.service.GetInterfaceDescription";
        let own = Varlink::connect(socket).call(method, json!({"interface": name}));
        let file = scratch.write(
            "own.varlink",
            own["parameters"]["description"].as_str().unwrap(),
        );
        varlinkctl(&["validate-idl", &file]).finish().ok();
    }
    assert_has!(
        varlinkctl(&["list-methods", socket]).finish().ok(),
        "modreg.board.Install",
        "modreg.module.odd.2.Any"
    );
    let call = |method: &str, parameters: Value| {
        varlinkctl(&[
            "call",
            socket,
            &format!("modreg.{method}"),
            &parameters.to_string(),
        ])
        .finish()
    };
    let bytes = json!({"$hex": "ff00"});
    for (method, parameters, result) in [
        ("module.counter.Add", json!({"a": 2, "b": 40}), json!(42)),
        ("module.delay.Wait", json!({"millis": 5}), json!(5)),
        ("module.left.door.Get", json!({}), json!(1)),
        ("module.odd.2.Text", json!({"value": "é"}), json!("é")),
        (
            "module.odd.2.Any",
            json!({"value": {"$hex": "6100"}}),
            json!({"$hex": "6100"}),
        ),
        (
            "board.Call",
            json!({"function": "odd_2.text", "args": [bytes]}),
            bytes.clone(),
        ),
        (
            "board.Get",
            json!({"key": "thermal.unit"}),
            json!("celsius"),
        ),
    ] {
        assert_eq!(
            call(method, parameters).json()["result"],
            result,
            "{method}"
        );
    }
    for method in ["board.List", "board.Info", "board.Stats", "board.Help"] {
        call(method, json!({})).ok();
    }
    assert_has!(
        call("module.odd.2.Text", json!({"value": bytes})).failed(),
        "modreg.board.Failed"
    );
    let bump = "modreg.module.counter.Bump";
    varlinkctl(&["call", "--oneway", socket, bump, "{}"])
        .finish()
        .ok();
    assert_eq!(call("module.counter.Bump", json!({})).json()["result"], 2);
    let watch = [
        "call",
        "--more",
        "--json=short",
        socket,
        "modreg.board.Watch",
        r#"{"topic":"odd.*"}"#,
    ];
    assert_has!(varlinkctl(&watch).line(), r#""value":{"$hex":"610062"}"#);
}
