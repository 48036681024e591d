/* A byte stream over NimBLE. hil/ble_port.py is the other half. */
#include "sdkconfig.h"

#if CONFIG_LITEEMG_BLE
#include <stdatomic.h>
#include <string.h>

#include "liteemg_esp.h"

#include "esp_log.h"
#include "freertos/stream_buffer.h"
#include "host/ble_hs.h"
#include "host/util/util.h"
#include "nimble/nimble_port.h"
#include "nimble/nimble_port_freertos.h"
#include "services/gap/ble_svc_gap.h"
#include "services/gatt/ble_svc_gatt.h"

void ble_store_config_init(void); /* NimBLE has it in no header */

/* 8d3c000N-52f1-4b7e-9a64-0c5e17b2d9a3, from its last byte to its first. */
#define UUID(n)                                                                                    \
    BLE_UUID128_INIT(0xa3, 0xd9, 0xb2, 0x17, 0x5e, 0x0c, 0x64, 0x9a, 0x7e, 0x4b, 0xf1, 0x52, n,    \
                     0x00, 0x3c, 0x8d)
static const ble_uuid128_t service_uuid = UUID(1), to_device = UUID(2), to_host = UUID(3);

/* The longest packet, its time on the air, and what it leaves beside the headers. */
enum { PACKET_BYTES = 251, PACKET_MICROSECONDS = 2120, PAYLOAD_BYTES = 244, ATT_HEADER_BYTES = 3 };

/* A notification takes two of NimBLE's buffers, and the answer to a host's write takes one. */
enum { LEAST_FREE_BUFFERS = 8 };
enum { PAIRING_MS = 35000, SETTLING_MS = 100 };

static atomic_uint current = BLE_HS_CONN_HANDLE_NONE;
static uint16_t to_host_handle;
static StreamBufferHandle_t received;
static struct ble_npl_callout deadline;

/* NimBLE is asked each time, since it may end a connection untold and reuse its handle. */
static bool is_trusted(uint16_t connection) {
    struct ble_gap_conn_desc peer;
    return ble_gap_conn_find(connection, &peer) == 0 && peer.sec_state.encrypted &&
           peer.sec_state.bonded;
}

static int on_write(uint16_t connection, uint16_t attribute, struct ble_gatt_access_ctxt *access,
                    void *unused) {
    (void)attribute, (void)unused;
    uint8_t data[PAYLOAD_BYTES];
    uint16_t size;
    if (!is_trusted(connection) || access->op != BLE_GATT_ACCESS_OP_WRITE_CHR)
        return BLE_ATT_ERR_INSUFFICIENT_AUTHEN;
    if (ble_hs_mbuf_to_flat(access->om, data, sizeof data, &size) != 0)
        return BLE_ATT_ERR_INVALID_ATTR_VALUE_LEN;
    xStreamBufferSend(received, data, size, 0); /* the host repeats what does not fit */
    return 0;
}

static const struct ble_gatt_chr_def characteristics[] = {
    {.uuid = &to_device.u,
     .access_cb = on_write,
     .flags = BLE_GATT_CHR_F_WRITE | BLE_GATT_CHR_F_WRITE_ENC},
    {.uuid = &to_host.u,
     .access_cb = on_write,
     .flags = BLE_GATT_CHR_F_NOTIFY,
     .val_handle = &to_host_handle},
    {0},
};
static const struct ble_gatt_svc_def services[] = {
    {.type = BLE_GATT_SVC_TYPE_PRIMARY,
     .uuid = &service_uuid.u,
     .characteristics = characteristics},
    {0},
};

/* With bonding off, whatever a stranger does ends in a connection that is not bonded. */
void liteemg_ble_allow_pairing(bool allowed) { ble_hs_cfg.sm_bonding = allowed; }

static bool has_bond(const struct ble_gap_conn_desc *peer) {
    struct ble_store_key_sec key = {.peer_addr = peer->peer_id_addr};
    struct ble_store_value_sec bond;
    return ble_store_read_peer_sec(&key, &bond) == 0;
}

static void advertise(void);

/* There is room for one connection, so a stranger must not keep it. */
static void on_deadline(struct ble_npl_event *unused) {
    (void)unused;
    uint16_t connection = (uint16_t)current;
    if (ble_gap_conn_find(connection, NULL) != 0)
        advertise();
    else if (!is_trusted(connection))
        ble_gap_terminate(connection, BLE_ERR_AUTH_FAIL);
}

/* NimBLE reports a failure before it frees the connection, so advertising has to wait. */
static void on_connect(uint16_t connection, bool succeeded) {
    struct ble_gap_conn_desc peer;
    current = connection;
    ble_npl_callout_reset(&deadline,
                          ble_npl_time_ms_to_ticks32(succeeded ? PAIRING_MS : SETTLING_MS));
    if (!succeeded || ble_gap_conn_find(connection, &peer) != 0)
        return;
    if (!ble_hs_cfg.sm_bonding && !has_bond(&peer))
        ble_gap_terminate(connection, BLE_ERR_AUTH_FAIL);
    else if (!peer.sec_state.encrypted)
        ble_gap_security_initiate(connection);
}

/* This may come before on_connect, which waits for the host's version and features. */
static void on_encryption(uint16_t connection, bool succeeded) {
    if (!succeeded || !is_trusted(connection)) {
        ble_gap_terminate(connection, BLE_ERR_AUTH_FAIL);
        return;
    }
    current = connection;
    /* The host may refuse any of these, and the link is then only slower. */
    const struct ble_gap_upd_params brisk = {.itvl_min = BLE_GAP_CONN_ITVL_MS(15),
                                             .itvl_max = BLE_GAP_CONN_ITVL_MS(15),
                                             .supervision_timeout =
                                                 BLE_GAP_SUPERVISION_TIMEOUT_MS(4000)};
    ble_gap_set_data_len(connection, PACKET_BYTES, PACKET_MICROSECONDS);
    ble_gap_set_prefered_le_phy(connection, BLE_GAP_LE_PHY_2M_MASK, BLE_GAP_LE_PHY_2M_MASK, 0);
    ble_gap_update_params(connection, &brisk);
}

static int on_repeated_pairing(uint16_t connection) {
    struct ble_gap_conn_desc peer;
    bool forgotten = ble_hs_cfg.sm_bonding && ble_gap_conn_find(connection, &peer) == 0 &&
                     ble_store_util_delete_peer(&peer.peer_id_addr) == 0;
    return forgotten ? BLE_GAP_REPEAT_PAIRING_RETRY : BLE_GAP_REPEAT_PAIRING_IGNORE;
}

static int on_event(struct ble_gap_event *event, void *unused) {
    (void)unused;
    switch (event->type) {
    case BLE_GAP_EVENT_CONNECT:
        on_connect(event->connect.conn_handle, event->connect.status == 0);
        return 0;
    case BLE_GAP_EVENT_ENC_CHANGE:
        on_encryption(event->enc_change.conn_handle, event->enc_change.status == 0);
        return 0;
    case BLE_GAP_EVENT_REPEAT_PAIRING:
        return on_repeated_pairing(event->repeat_pairing.conn_handle);
    case BLE_GAP_EVENT_DISCONNECT:
        advertise();
        return 0;
    default:
        return 0;
    }
}

static void advertise(void) {
    if (ble_gap_adv_active())
        return;
    const struct ble_hs_adv_fields fields = {
        .flags = BLE_HS_ADV_F_DISC_GEN | BLE_HS_ADV_F_BREDR_UNSUP,
        .uuids128 = &service_uuid,
        .num_uuids128 = 1,
        .uuids128_is_complete = 1,
    };
    const char *name = CONFIG_BT_NIMBLE_SVC_GAP_DEVICE_NAME;
    const struct ble_hs_adv_fields response = {
        .name = (const uint8_t *)name, .name_len = strlen(name), .name_is_complete = 1};
    const struct ble_gap_adv_params slowly = {.conn_mode = BLE_GAP_CONN_MODE_UND,
                                              .disc_mode = BLE_GAP_DISC_MODE_GEN,
                                              .itvl_min = BLE_GAP_ADV_ITVL_MS(200),
                                              .itvl_max = BLE_GAP_ADV_ITVL_MS(300)};
    uint8_t address_type;
    if (ble_hs_util_ensure_addr(0) || ble_hs_id_infer_auto(0, &address_type) ||
        ble_gap_adv_set_fields(&fields) || ble_gap_adv_rsp_set_fields(&response) ||
        ble_gap_adv_start(address_type, NULL, BLE_HS_FOREVER, &slowly, on_event, NULL))
        ESP_LOGE("liteemg", "BLE cannot advertise");
}

static void run_host(void *unused) {
    (void)unused;
    nimble_port_run();
    nimble_port_freertos_deinit();
}

void liteemg_ble_setup(void) {
    static uint8_t bytes[2 * PAYLOAD_BYTES];
    static StaticStreamBuffer_t buffer;
    received = xStreamBufferCreateStatic(sizeof bytes - 1, 1, bytes, &buffer);

    ESP_ERROR_CHECK(nimble_port_init());
    ble_npl_callout_init(&deadline, nimble_port_get_dflt_eventq(), on_deadline, NULL);
    ble_hs_cfg.sync_cb = advertise;
    ble_hs_cfg.store_status_cb = ble_store_util_status_rr;
    ble_hs_cfg.sm_io_cap = BLE_HS_IO_NO_INPUT_OUTPUT;
    ble_hs_cfg.sm_sc = 1;
    ble_hs_cfg.sm_our_key_dist = BLE_SM_PAIR_KEY_DIST_ENC | BLE_SM_PAIR_KEY_DIST_ID;
    ble_hs_cfg.sm_their_key_dist = ble_hs_cfg.sm_our_key_dist;
    liteemg_ble_allow_pairing(false);
    ble_svc_gap_init();
    ble_svc_gatt_init();
    ESP_ERROR_CHECK(ble_gatts_count_cfg(services));
    ESP_ERROR_CHECK(ble_gatts_add_svcs(services));
    ble_store_config_init();
    nimble_port_freertos_init(run_host);
}

size_t liteemg_ble_read(uint8_t *data, size_t size) {
    return xStreamBufferReceive(received, data, size, 0);
}

/* Returns how many bytes went, or 0 if NimBLE is short of buffers. */
static size_t notify(uint16_t connection, const uint8_t *data, size_t size) {
    uint16_t mtu = ble_att_mtu(connection);
    if (mtu <= ATT_HEADER_BYTES || os_msys_num_free() < LEAST_FREE_BUFFERS)
        return 0;
    size = size < (size_t)mtu - ATT_HEADER_BYTES ? size : (size_t)mtu - ATT_HEADER_BYTES;
    struct os_mbuf *packet = ble_hs_mbuf_from_flat(data, (uint16_t)size);
    return packet && ble_gatts_notify_custom(connection, to_host_handle, packet) == 0 ? size : 0;
}

bool liteemg_ble_write(const uint8_t *data, size_t size) {
    for (TickType_t waited = 0; size;) {
        uint16_t connection = (uint16_t)current;
        if (!is_trusted(connection) || waited > LITEEMG_WRITE_TICKS)
            return false;
        size_t sent = notify(connection, data, size);
        data += sent, size -= sent;
        waited = sent ? 0 : waited + 1;
        if (!sent)
            vTaskDelay(1);
    }
    return true;
}
#endif
