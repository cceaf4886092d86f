//! Varlink on the socket, message by message.

use modreg_tests::*;

fn serve(scratch: &Scratch) -> Server {
    Addon::new("my_echo")
        .code("MODREG_HANDLER(same) { return modreg_return(context, result, args[0]); }")
        .items(r#"X(FUNCTION, any, same, "(value:z) -> z", "") X(FUNCTION, a_b, same, "(value:l) -> l", "") X(FUNCTION, a__b, same, "(value:l) -> l", "")"#)
        .build(scratch);
    Server::start(
        board().args([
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
        json!("é\n\0\""),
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
        client.send(json!({"method": "x".repeat(20_000)})).reply(),
        "16384"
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
