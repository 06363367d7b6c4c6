/* Encrypts, encodes and hashes messages through OpenSSL's EVP interface. */
#include "workload.h"

#include <openssl/evp.h>

#define MESSAGE_BYTES 1024

static unsigned char key[32], message[MESSAGE_BYTES], sealed[2 * MESSAGE_BYTES],
    encoded[4 * MESSAGE_BYTES];
static int messages;

static long seal(int round)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int length;

    message[0] = round;
    if (!EVP_EncryptInit_ex(cipher, EVP_aes_256_cbc(), NULL, key, key) ||
        !EVP_EncryptUpdate(cipher, sealed, &length, message, sizeof message) ||
        !EVP_Digest(encoded, EVP_EncodeBlock(encoded, sealed, length), key, NULL, EVP_sha256(),
                    NULL))
        abort();
    EVP_CIPHER_CTX_free(cipher);
    return key[0];
}

static void set_up(int size)
{
    messages = size / 10 + 1;
    seal(0); /* loads the provider */
}

long root(int round)
{
    long sum = 0;

    for (int i = 0; i < messages; i++)
        sum += seal(round + i);
    return sum;
}
