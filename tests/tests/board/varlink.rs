//! Varlink on the socket, message by message.

use modreg_tests::*;

fn serve(scratch: &Scratch) -> Server {
    Addon::new("my_echo")
        .code("MODREG_HANDLER(same) { return modreg_return(context, result, args[0]); }")
        .items(r#"X(FUNCTION, any, same, "(value:z) -> z", "") X(FUNCTION, text, same, "(Value:s) -> s", "") X(FUNCTION, real, same, "(value:d) -> d", "") X(FUNCTION, a_b, same, "(value:l) -> l", "") X(FUNCTION, a__b, same, "(value:l) -> l", "")"#)
        .build(scratch);
    Server::start(
        board().args([
            "-d",
            "client_memory=300K",
            "-l",
            "counter",
            "-l",
            "delay",
            "-l",
            &scratch.path("my_echo.so"),
        ]),
        scratch.path("s"),
    )
}

#[test]
fn every_kind_of_value_survives_the_trip() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = Varlink::connect(&server.socket);
    for value in [
        json!(i64::MIN),
        json!(i64::MAX),
        json!(0.1),
        json!("é\n\""),
        json!({"$hex": "6100"}),
        json!({"$hex:00": 1}),
        json!({"$hex": "ff00"}),
        json!([1, [true, null], {"a": "b"}]),
    ] {
        assert_eq!(
            client.ok("modreg.module.my-echo.Any", json!({"value": value})),
            value
        );
    }
    assert_eq!(
        client.ok(
            "modreg.module.crc.Crc16Modbus",
            json!({"data": "123456789"})
        ),
        19255
    );
    assert_eq!(
        client.ok(
            "modreg.board.Call",
            json!({"function": "my_echo.a__b", "args": [3]})
        ),
        3
    );
    let handle = client.ok(
        "modreg.board.New",
        json!({"name": "codec.hex", "settings": {"upper": "On"}}),
    );
    assert_eq!(
        client.ok(
            "modreg.board.Call",
            json!({"function": format!("{}.encode", handle.as_str().unwrap()), "args": ["z"]})
        ),
        "7A"
    );
}

#[test]
fn each_mistake_gets_its_standard_error_and_the_connection_goes_on() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = Varlink::connect(&server.socket);
    for (method, parameters, error, subject) in [
        (
            "no.such.Thing",
            json!({}),
            "InterfaceNotFound",
            json!({"interface": "no.such"}),
        ),
        (
            "modreg.module.my-echo.AB",
            json!({}),
            "MethodNotFound",
            json!({"method": "modreg.module.my-echo.AB"}),
        ),
        (
            "modreg.module.counter.Add",
            json!({"a": 1}),
            "InvalidParameter",
            json!({"parameter": "b"}),
        ),
        (
            "modreg.module.counter.Add",
            json!({"a": "1", "b": 2}),
            "InvalidParameter",
            json!({"parameter": "a"}),
        ),
        (
            "modreg.module.counter.Add",
            json!({"a": 1, "b": 2, "c": 3}),
            "InvalidParameter",
            json!({"parameter": "c"}),
        ),
        (
            "modreg.board.Watch",
            json!({"topic": "a"}),
            "ExpectedMore",
            json!({}),
        ),
    ] {
        assert_eq!(
            client.call(method, parameters),
            json!({"error": format!("org.varlink.service.{error}"), "parameters": subject})
        );
    }
    assert_has!(client.send("{\"method\":").reply(), "bad JSON at byte");
    assert_has!(
        client.send(format!("{{\"a\":{}", "[".repeat(5000))).reply(),
        "at most"
    );
    assert_has!(
        client.send(json!({"a": vec![0; 100_100]})).reply(),
        "at most 100032 items"
    );
}

#[test]
fn replies_keep_their_order_and_oneway_gets_none() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = Varlink::connect(&server.socket);
    client.send(json!({"method": "modreg.module.delay.Wait", "parameters": {"millis": 20}}));
    for method in ["modreg.module.counter.Bump", "no.such.Thing"] {
        client.send(json!({"method": method, "oneway": true}));
    }
    assert_eq!(client.ok("modreg.module.counter.Bump", json!({})), 20);
    assert_eq!(client.reply(), json!({"parameters": {"result": 2}}));
}

#[test]
fn oneway_gets_no_reply_however_wrong_it_is() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = Varlink::connect(&server.socket);
    let long = format!("\"{}\"", "x".repeat(400_000));
    let deep = "[".repeat(50) + &"]".repeat(50);
    let many = format!("[{}1]", "1,".repeat(100_040));
    let lone = r#""\ud800""#;
    let decoy = r#"{"a":1e999,"oneway":true,"b":"\",\"oneway\":true"}"#;
    for value in [&long, &deep, &many, "1e999", lone, r#"{"$hex":"x"}"#, decoy] {
        let call =
            format!(r#""method":"modreg.module.my.echo.Any","parameters":{{"value":{value}}}"#);
        client.send(format!(r#"{{{call}, "oneway" : true}}"#));
        client.send(format!(r#"{{"oneway":true,{call}}}"#));
        let reply = client.send(format!(r#"{{{call},"oneway":false}}"#)).reply();
        assert_eq!(reply["error"], "modreg.board.Failed", "{reply}");
        assert_eq!(
            client.ok("modreg.module.my.echo.Any", json!({"value": 7})),
            7
        );
    }
    client.send(json!({"method": "modreg.board.Watch", "parameters": {"topic": "*"}, "oneway": true, "more": true}));
    server.connect().ok("unload delay");
    assert_eq!(client.ok("modreg.module.counter.Bump", json!({})), 1);
}

#[test]
fn a_result_has_its_declared_type_or_is_an_error_and_call_gives_it() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = Varlink::connect(&server.socket);
    for (method, value) in [
        ("Text", json!({"$hex": "32b043"})),
        ("Text", json!({"$hex": "6100"})),
        ("Real", json!("NaN")),
        ("Real", json!("-inf")),
    ] {
        let reply = client.call(
            &format!("modreg.module.my.echo.{method}"),
            json!({"value": value}),
        );
        assert_has!(reply["parameters"]["message"], "modreg.board.Call");
        let function = format!("my_echo.{}", method.to_lowercase());
        let call = json!({"function": function, "args": [value]});
        assert_eq!(client.ok("modreg.board.Call", call), value);
    }
    assert_eq!(
        client.ok("modreg.module.my.echo.Text", json!({"Value": "é"})),
        "é"
    );
}

#[test]
fn a_whole_number_too_large_for_an_integer_is_a_float() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = Varlink::connect(&server.socket);
    let mut call = |method: &str, parameters: &str| {
        let parameters = parameters.replace('N', "100000000000000000000");
        client
            .send(format!(
                r#"{{"method":"{method}","parameters":{parameters}}}"#
            ))
            .reply()["parameters"]
            .clone()
    };
    for method in ["modreg.module.my.echo.Real", "modreg.module.my.echo.Any"] {
        assert_eq!(
            call(method, r#"{"value":N}"#)["result"].as_f64(),
            Some(1e20)
        );
    }
    let refusal = call("modreg.module.counter.Add", r#"{"a":N,"b":1}"#);
    assert_eq!(refusal, json!({"parameter": "a"}));
}

#[test]
fn keys_that_would_repeat_make_a_list() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut client = server.connect();
    assert_eq!(
        client.ok("my_echo.any [a: 1, b: 2]"),
        json!({"a": 1, "b": 2})
    );
    assert_eq!(
        client.ok("my_echo.any [k: [a: 1, b: 2, a: 3]]"),
        json!({"k": [{"a": 1}, {"b": 2}, {"a": 3}]})
    );
    let number_and_text = [
        modreg::Item {
            key: 1i64.into(),
            value: true.into(),
        },
        modreg::Item::keyed("1", false),
    ];
    let mut out = modreg_service::doc::Buffer::<64>::new();
    modreg_service::doc::Doc::new(&mut out, true).value("", (&number_and_text).into(), &mut |_| 0);
    assert_eq!(out, *br#"[{"1":true},{"1":false}]"#);
}
