/* peer_add as a PHP extension. */
#include <php.h>

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(add_info, 0, 2, IS_LONG, 0)
ZEND_ARG_TYPE_INFO(0, a, IS_LONG, 0)
ZEND_ARG_TYPE_INFO(0, b, IS_LONG, 0)
ZEND_END_ARG_INFO()

static PHP_FUNCTION(peer_add) {
    zend_long a, b;
    ZEND_PARSE_PARAMETERS_START(2, 2)
    Z_PARAM_LONG(a)
    Z_PARAM_LONG(b)
    ZEND_PARSE_PARAMETERS_END();
    RETURN_LONG(a + b);
}

static const zend_function_entry functions[] = {PHP_FE(peer_add, add_info) PHP_FE_END};

zend_module_entry peer_module_entry = {STANDARD_MODULE_HEADER, "peer", functions, NULL, NULL, NULL, NULL, NULL, "1", STANDARD_MODULE_PROPERTIES};

ZEND_GET_MODULE(peer)
