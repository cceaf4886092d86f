/* What the gateway's add-ons agree on. Version 1 counts in Wh, and version 2 in mWh, so the two do not mix. */
#if VERSION == 1
#define RELEASE "1.0.0"
#define SAME_RELEASE " >=1, <2"
#define UNIT "Wh"
#define PER_WH 1
#else
#define RELEASE "2.0.0"
#define SAME_RELEASE " >=2, <3"
#define UNIT "mWh"
#define PER_WH 1000
#endif
